from dstop.diagnose.diagnosis import Diagnosis
from dstop.diagnose.episodes import KEPT_EPISODES
from dstop.diagnose.rule import Rule
from dstop.records.facts import ProcessEnd
from dstop.records.finding import Finding
from dstop.timeline.timeline import Timeline


def finding(name="stalled", severity="warning", summary="summary", **fields):
    return Finding(name, severity, summary, ("evidence",), "advice", **fields)


def diagnose(check, seconds=0, *, first=0, adopted=(), **settings):
    """Ask a rule made of `check(t)` once a second."""
    timeline = Timeline()
    rule = type("Scripted", (Rule,), {"check": lambda _, timeline: check(timeline.t), **settings})
    diagnosis = Diagnosis(timeline, [rule])
    for record in adopted:
        diagnosis.adopt(record)
    timeline.began_t = first
    for t in range(first, seconds):
        timeline.t = t
        timeline.samples += 1
        diagnosis.check()
    return diagnosis, timeline


def during(*spans):
    return lambda t: [finding()] if any(begin <= t < end for begin, end in spans) else []


def spans(diagnosis):
    return [(episode.t, episode.until) for episode in diagnosis.restate(1e9)]


def test_a_rule_is_asked_after_a_second_and_then_by_its_period():
    asked = []
    diagnose(lambda t: asked.append(t) or (), 20, period_s=5)
    assert asked == [1, 6, 11, 16]


def test_a_blip_is_not_raised_and_a_lasting_finding_is_dated_from_its_first_sight():
    diagnosis, _ = diagnose(during((5, 8), (20, 40)), 60, raise_after_s=5)
    assert spans(diagnosis) == [(20, 40)]


def test_short_absences_do_not_make_it_flicker():
    diagnosis, _ = diagnose(during((10, 20), (23, 30), (33, 40)), 60, clear_after_s=5)
    assert spans(diagnosis) == [(10, 44)]
    assert diagnosis.revision == 2


def test_many_episodes_are_one_entry_in_bounded_memory():
    diagnosis, _ = diagnose(lambda t: [finding()] if t % 4 == 2 else [], 1000)
    (entry,) = diagnosis.findings
    assert entry.evidence[-1] == "Raised 250 times in all."
    assert len(spans(diagnosis)) == KEPT_EPISODES


def test_the_past_is_worded_as_it_was_then():
    diagnosis, _ = diagnose(lambda t: [finding(summary=f"at {t}")] if 10 <= t < 30 else [], 40)
    assert [[f.summary for f in diagnosis.active_at(t)] for t in (5, 12, 29, 30)] == [[], ["at 12"], ["at 29"], []]


def test_a_short_watch_says_only_what_is_plain_at_a_glance():
    for at_a_glance, span, expected in [(True, (1, 9), [(0, None)]), (True, (2, 9), []), (False, (0, 9), [])]:
        diagnosis, _ = diagnose(during(span), 3, raise_after_s=10, at_a_glance=at_a_glance)
        diagnosis.check(final=True)
        assert spans(diagnosis) == expected


def test_a_saved_log_needs_no_waiting():
    diagnosis, _ = diagnose(lambda t: [finding()], raise_after_s=60)
    diagnosis.check(final=True)
    assert [f.id for f in diagnosis.active_at(0)] == ["stalled"]


def test_the_end_closes_what_describes_a_living_process():
    for ends_with_job, until in [(True, 10), (False, None)]:
        diagnosis, timeline = diagnose(during((3, 99)), 10, clear_after_s=60, ends_with_job=ends_with_job)
        timeline.add(ProcessEnd(10, 1))
        diagnosis.check(final=True)
        assert spans(diagnosis) == [(3, until)]


def test_an_explanation_that_later_evidence_overturns_is_forgotten():
    verdict = []
    diagnosis, timeline = diagnose(lambda t: verdict, 10)
    timeline.add(ProcessEnd(10, 1))
    for name in ("killed", "oom-killed"):
        verdict[:] = [finding(name)]
        diagnosis.check(final=True)
    assert [f.id for f in diagnosis.findings] == ["oom-killed"]


def test_a_rule_can_report_what_is_over_and_then_a_new_episode():
    diagnosis, _ = diagnose(lambda t: [finding(until=0.0) if t < 20 else finding()], 30, raise_after_s=5)
    assert spans(diagnosis) == [(0, 0), (20, None)]


def test_the_worst_leads_and_a_cause_stands_above_its_symptom():
    found = [finding("gpu-idle", "info"), finding("slow-epoch"), finding("sys-time-spike"), finding("new", "critical")]
    diagnosis, _ = diagnose(lambda t: found, 3)
    expected = ["new", "sys-time-spike", "slow-epoch", "gpu-idle"]
    assert [f.id for f in diagnosis.findings] == [f.id for f in diagnosis.active_at(2)] == expected


def test_a_file_that_starts_late_ends_with_the_same_episodes():
    for last in [(40, 70), (40, 999)]:
        check = during((5, 10), last, (80, 85))
        whole, _ = diagnose(check, 100)
        tail, _ = diagnose(check, 100, first=50, adopted=whole.restate(50))
        assert tail.findings == whole.findings
        assert spans(tail) == spans(whole)
