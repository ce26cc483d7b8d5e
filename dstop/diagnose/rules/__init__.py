"""All rules: a package per subject, a file per rule."""

from dstop.diagnose.rules import cpu, ending, gpu, limits, memory, progress

RULES = (*gpu.RULES, *cpu.RULES, *memory.RULES, *progress.RULES, *limits.RULES, *ending.RULES)
