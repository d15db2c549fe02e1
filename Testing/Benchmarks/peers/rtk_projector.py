"""Project a stream of volumes with itk-rtk: python rtk_projector.py GEOMETRY STRIDE OUTPUT_DIRECTORY

For every STRIDE-th projection of GEOMETRY, stdin gives a pickled attenuation array in IEC axes,
with its origin and spacing. The results are `frames.mha` and its `geometry.xml`.
"""

import pickle
import sys
from pathlib import Path

import itk
import numpy as np

SIZE = (256, 192)
PIXEL_MM = 1.552


def add_projection(geometry, source, index):
    geometry.AddProjectionInRadians(
        source.GetSourceToIsocenterDistances()[index],
        source.GetSourceToDetectorDistances()[index],
        source.GetGantryAngles()[index],
        source.GetProjectionOffsetsX()[index],
        source.GetProjectionOffsetsY()[index],
    )


def main(geometry_path, stride, directory):
    image_type = itk.Image[itk.F, 3]
    reader = itk.ThreeDCircularProjectionGeometryXMLFileReader.New(Filename=geometry_path)
    reader.GenerateOutputInformation()
    source = reader.GetOutputObject()
    origin_mm = [-(count - 1) / 2 * PIXEL_MM for count in SIZE] + [0]
    spacing_mm = [PIXEL_MM, PIXEL_MM, 1]
    subset = itk.ThreeDCircularProjectionGeometry.New()
    frames = []
    for index in range(0, len(source.GetGantryAngles()), int(stride)):
        values, volume_origin_mm, volume_spacing_mm = pickle.load(sys.stdin.buffer)
        volume = itk.image_from_array(values)
        volume.SetOrigin(volume_origin_mm)
        volume.SetSpacing(volume_spacing_mm)
        single = itk.ThreeDCircularProjectionGeometry.New()
        for geometry in (single, subset):
            add_projection(geometry, source, index)
        blank = itk.ConstantImageSource[image_type].New(
            Size=[*SIZE, 1], Spacing=spacing_mm, Origin=origin_mm
        )
        projector = itk.JosephForwardProjectionImageFilter[image_type, image_type].New()
        projector.SetInput(0, blank.GetOutput())
        projector.SetInput(1, volume)
        projector.SetGeometry(single)
        projector.Update()
        frames.append(itk.array_from_image(projector.GetOutput())[0])
    stack = itk.image_from_array(np.array(frames))
    stack.SetOrigin(origin_mm)
    stack.SetSpacing(spacing_mm)
    itk.imwrite(stack, Path(directory) / "frames.mha")
    writer = itk.ThreeDCircularProjectionGeometryXMLFileWriter.New()
    writer.SetFilename(str(Path(directory) / "geometry.xml"))
    writer.SetObject(subset)
    writer.WriteFile()


if __name__ == "__main__":
    main(*sys.argv[1:])
