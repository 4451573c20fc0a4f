"""Find out why train.py differs from run to run, cure it in one line, and confirm the cure."""

import subprocess
import sys
import tempfile
from pathlib import Path

BEFORE, AFTER = "return batches", "return rd.wrap(batches, seed=seed)"


def run(folder, command, status=0):
    """Show a command and its output, and check how it exits."""
    print(f"\n$ {command}")
    program, *args = command.split()
    python = [sys.executable] if program == "python" else [sys.executable, "-m", program]
    done = subprocess.run([*python, *args], cwd=folder, capture_output=True, text=True)
    print(done.stdout + done.stderr, end="")
    assert done.returncode == status
    return done.stdout


if __name__ == "__main__":
    source = Path(__file__).with_name("train.py").read_text()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(source)

        run(folder, "python train.py a.jsonl")
        run(folder, "python train.py b.jsonl")
        assert "The data differs first" in run(folder, "reprodata diff a.jsonl b.jsonl", status=1)
        assert "RD102" in run(folder, "reprodata scan train.py", status=1)
        assert "unseeded:" in run(folder, "reprodata audit train.py:make_loader", status=1)

        print(f"\n- {BEFORE}\n+ {AFTER}")
        script.write_text(source.replace(BEFORE, AFTER))

        run(folder, "reprodata scan train.py")
        run(folder, "python train.py c.jsonl")
        run(folder, "python train.py d.jsonl")
        assert "The runs agree" in run(folder, "reprodata diff c.jsonl d.jsonl")
