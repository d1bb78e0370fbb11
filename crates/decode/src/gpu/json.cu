// Marks the rows of the values that the host could not render as JSON. Each job is one value.

KERNEL(mark_faults, WARP, 1024, Context, FaultJob) {
  if (lane() == 0) mark_row(common, job.space, job.index, job.verdict);
}
