"""`make gpu-check`, which without a GPU takes the same steps on the CPU."""

import gpu_check
import pytest


@pytest.mark.slow
def test_every_step_passes_and_is_in_the_report(tmp_path, monkeypatch):
    # Beside other tests on a slow machine, the usual limit would make this a timed test.
    monkeypatch.setattr(gpu_check, "LIMIT_SECONDS", 850)
    status, report = gpu_check.main(tmp_path / "report.md"), (tmp_path / "report.md").read_text("utf-8")
    assert (status, report.count(": passed in "), "A bounce" in report) == (0, 5, True), report
    assert ("no GPU here" in report) != gpu_check.GPU


def test_a_step_that_fails_or_overruns_is_reported_and_fails_the_check(tmp_path, monkeypatch):
    def failing(runner):
        return runner.run(gpu_check.sys.executable, "-c", "raise SystemExit('out of luck')")

    def slow(runner):
        runner.deadline = 0
        return runner.run(gpu_check.sys.executable, "-c", "import time; time.sleep(60)")

    monkeypatch.setattr(gpu_check, "cuda_tests", failing)
    for name in ("kill_and_resume", "sweep_with_workers", "bf16_then_billiard", "speed_table"):
        monkeypatch.setattr(gpu_check, name, slow)
    status, report = gpu_check.main(tmp_path / "report.md"), (tmp_path / "report.md").read_text("utf-8")
    assert (status, "out of luck" in report, report.count("The time ran out")) == (1, True, 4)
