"""A thread for work that may block, such as disk writes and listeners, outside the reply's path."""

import logging
import queue
import threading
from collections.abc import Callable


class BackgroundQueue:
    """Runs jobs in order, and refuses a job while `max_job_count` are waiting."""

    def __init__(self, name: str, max_job_count: int) -> None:
        self._jobs: queue.Queue[Callable[[], object] | None] = queue.Queue(max_job_count)
        self.thread = threading.Thread(target=self._run_jobs, name=name, daemon=True)
        self.thread.start()

    def submit_job(self, job: Callable[[], object]) -> bool:
        """Return whether `job` was accepted. It never blocks."""
        try:
            self._jobs.put_nowait(job)
        except queue.Full:
            return False
        return True

    def close(self) -> None:
        """Wait for the accepted jobs."""
        self._jobs.put(None)
        self.thread.join()

    def _run_jobs(self) -> None:
        for job in iter(self._jobs.get, None):
            try:
                job()
            except Exception:
                logging.getLogger(__name__).exception("A job of %s failed.", self.thread.name)
