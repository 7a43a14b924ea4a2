# The runs that the leave_one_out rule needs. The key alone adds them to any other sweep.
leave_one_out: [true]
