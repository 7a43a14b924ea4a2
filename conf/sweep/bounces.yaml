# The number of walls.
bounces: [5, 10, 20, 40]
