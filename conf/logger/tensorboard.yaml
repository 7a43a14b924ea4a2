# TensorBoard's event files in each job's folder, as well as metrics.csv.
name: tensorboard
