"""The Kubernetes example's command line, run outside a container."""

import yaml

from tests.batch.jobs import ROOT, command


def test_the_example_job_stops_for_good_without_a_gpu(shards, out, monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.cuda.availability.unusable_reason", lambda: "Because.")
    job = yaml.safe_load((ROOT / "docker/job.yaml").read_text())["spec"]
    [container] = job["template"]["spec"]["containers"]
    line = " ".join(container["args"]).replace("s3://my-bucket", str(out.parent))
    shards.rename(out.with_name("embeddings"))
    assert "no GPU is usable" in command(*line.split(), status=1).stderr
    assert 1 in job["podFailurePolicy"]["rules"][1]["onExitCodes"]["values"]
