"""Run the manual's code blocks."""

import re
import subprocess

from workspace import ROOT


def run_shell(commands, directory, environment):
    command = ["bash", "-e", "-c", commands]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output[-4000:]
    return output


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
