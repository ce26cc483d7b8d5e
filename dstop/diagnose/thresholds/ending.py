"""When a line, a counter or a level explains the end of a job."""

# A progress bar that is closed after an error prints its state once more, a moment later.
REDRAW_S = 2.0
NOTICE_S = 120.0  # a scheduler lets a job run on for a while after it has announced the end
LAST_WORDS_S = 120.0  # what a watched job printed longer before its end is not about that end
SHORT_WATCH_S = 10.0  # in a watch this short, lines from before it may be
HUNG_AFTER_ERROR_S = 30.0
IDLE_CORES = 0.05

# The OOM counter can rise a sample before the death, and freeing much memory takes seconds.
OOM_COUNTER_LEAD_S = 2.5
OOM_TEARDOWN_S = 30.0  # the limit instead, while the job's memory is seen to fall
TORN_DOWN_SHARE = 0.9
OOM_REPORT_LAG_S = 60.0  # a launcher reports its worker's death after it has stopped the others
WORKER_OOM_SHOWN_S = 600.0

LAST_MEMORY_S = 10.0
LAST_MEMORY_LOOKS = 20  # at the headroom, where no counter tells of a kill
EXHAUSTED_SHARE = 0.08  # headroom as a share of the limit
GROWTH_INTERVALS = 2.0  # or as little as the job's growth would use up in this many samples
LARGE_JOB_SHARE = 0.3  # of the limit; the OOM killer takes the largest process
LOST_WORKER_SHARE = 0.15  # of the limit, given up by the job when the counter rose
