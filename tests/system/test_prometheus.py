"""--prometheus against a real Prometheus and promtool, on loopback."""

import contextlib
import json
import subprocess
import urllib.parse

from dstop.analysis import Analysis
from dstop.export.prometheus import serve_metrics
from dstop.feed.base import Feed
from tests.support.cli import DATA, DSTOP, ROOT, wait_for
from tests.support.metrics import LOCAL, troubled_run
from tests.support.processes import free_port
from tests.support.tools import require

RULES = ROOT / "contrib" / "prometheus-alerts.yml"


def promtool(*arguments, **options):
    result = subprocess.run([require("promtool"), *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def get(port, path):
    with contextlib.suppress(OSError):
        return LOCAL.open(f"http://127.0.0.1:{port}{path}", timeout=10).read().decode()


def test_promtool_has_no_complaint_about_any_metric():
    feed = Feed(Analysis())
    feed.publish(troubled_run())
    with contextlib.closing(serve_metrics(feed, "127.0.0.1", 0)) as server:
        text = get(server.server_address[1], "/metrics")
    assert text.count("# TYPE dstop_") >= 40
    assert promtool("check", "metrics", input=text) == ""


def test_the_alert_rules_pass_their_tests():
    assert "SUCCESS" in promtool("check", "rules", RULES)
    assert "SUCCESS" in promtool("test", "rules", DATA / "prometheus-alerts-test.yml")


def test_prometheus_scrapes_a_real_job(spawn, tmp_path):
    dstop_port, prometheus_port = free_port(), free_port()
    watcher = spawn([DSTOP, "demo", "--headless", "--prometheus", dstop_port], stdout=subprocess.DEVNULL)
    scrape = {"job_name": "dstop", "static_configs": [{"targets": [f"127.0.0.1:{dstop_port}"]}]}
    configuration = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)], "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(configuration))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    address = f"--web.listen-address=127.0.0.1:{prometheus_port}"
    spawn([require("prometheus"), *flags, address], cwd=tmp_path, stderr=subprocess.DEVNULL)

    def query(expression):
        answer = get(prometheus_port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        return answer and json.loads(answer)["data"]["result"]

    for expression in ("dstop_progress_steps_per_second > 0", 'rate(dstop_job_cpu_seconds_total{mode="user"}[1m]) > 0'):
        wait_for(lambda expression=expression: query(expression), expression, every=0.5)
    assert query("dstop_job_info")[0]["metric"]["name"] == "train_notes.py"
    assert promtool("check", "metrics", input=get(dstop_port, "/metrics")) == ""
    watcher.terminate()
    assert watcher.wait(timeout=30) == 0
