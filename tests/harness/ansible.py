"""Debian's Ansible, with IBM's collection as it comes."""

import json
import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness.system import PATIENCE_SECONDS, ROOT, output_of

PLAYBOOKS = ROOT / "tests/system/playbooks"


def loopback_address() -> str:
    """SVC's clients know only one port, so each system needs an address that no other test has."""
    return "127." + ".".join(str(random.SystemRandom().randrange(1, 255)) for _ in range(3))


def play(playbook: Path, variables: dict[str, str], *options: str) -> dict[str, dict[str, Any]]:
    """Each task's result, by its name. All must succeed."""
    with tempfile.TemporaryDirectory() as home:
        environment = {
            "PATH": os.defpath,
            "LC_ALL": "C.UTF-8",
            "HOME": home,
            "ANSIBLE_REMOTE_TMP": home,
            "ANSIBLE_PIPELINING": "1",
            "ANSIBLE_MODULE_COMPRESSION": "ZIP_STORED",
            "SSL_CERT_FILE": os.devnull,  # Or each request reads all the machine's authorities.
            "ANSIBLE_STDOUT_CALLBACK": "ansible.posix.json",
        }
        done = subprocess.run(
            ["/usr/bin/ansible-playbook", "--extra-vars", json.dumps(variables), *options, str(playbook)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=environment,
            timeout=3 * PATIENCE_SECONDS,
            check=False,
        )
    tasks = json.loads(output_of(done))["plays"][0]["tasks"]
    return {task["task"]["name"]: task["hosts"]["localhost"] for task in tasks}


def changed(results: dict[str, dict[str, Any]]) -> set[str]:
    return {name for name, result in results.items() if result["changed"]}
