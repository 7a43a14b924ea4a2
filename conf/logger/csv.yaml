# Every run writes metrics.csv; this adds nothing to it.
name: csv
