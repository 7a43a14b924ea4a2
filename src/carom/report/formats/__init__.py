"""One file for each way to write a report. Each has `render(report) -> str`."""
