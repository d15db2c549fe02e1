"""Analysis of delivered fractions and of a course, which needs no ground truth."""
