"""The panel's speed on a real MRML scene, without rendering. It needs the cases of `commands`."""

import time

import numpy as np


def measure_opening(panel, directory):
    """Return the time to open a case, and the longest time for which the GUI was blocked, in s."""
    from support.desktop import application

    times_s = [time.perf_counter()]
    application.click_button(panel, "Open case...", directory, wait=False)
    application.wait_until(lambda: times_s.append(time.perf_counter()) or not panel.is_busy)
    return times_s[-1] - times_s[0], np.diff(times_s).max()


def measure_playback(harness):
    from support.desktop import application

    application.start_application()
    start_s = time.perf_counter()
    panel = application.open_widget().panel
    harness.write_row("Opening the module", f"{time.perf_counter() - start_s:.2f} s")
    for name in ("popi-run", "clinical-run"):
        open_s, blocked_s = measure_opening(panel, harness.work_directory / name)
        times_s = []
        for frame in range(1, 150):
            start_s = time.perf_counter()
            panel.forecast.playback.slider.setValue(frame)
            times_s.append(time.perf_counter() - start_s)
        harness.write_row(
            f"Scene, {name}",
            f"opens in {open_s:.1f} s, blocking for at most {blocked_s:.2f} s; "
            f"plays {1 / np.mean(times_s):.0f} frames a second",
        )

    for title in ("first", "second"):
        start_s = time.perf_counter()
        panel.logic.run_command(["history", str(panel.logic.case.path)]).wait()
        harness.write_row(f"The {title} step's start", f"{time.perf_counter() - start_s:.2f} s")

    panel.network.fields["steps"].set_value(5000)
    application.click_button(panel, "Train", wait=False)
    application.wait_until(lambda: "Training the" in panel.progress_bar.format)
    start_s = time.perf_counter()
    application.click_button(panel, "Cancel")
    harness.write_row("Cancelling a training run", f"{time.perf_counter() - start_s:.2f} s")
