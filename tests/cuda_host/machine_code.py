"""Compiles the CUDA source as CuPy does, and reads the machine code. It needs no GPU."""

import re
import subprocess
import tempfile
from typing import NamedTuple

#: CuPy adds the second. The third allows constants that only other kernels use.
OPTIONS = ("--std=c++17", "-ftz=true", "-diag-suppress=177")


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    mangled: list[str]  # each kernel's name


class Instruction(NamedTuple):
    name: str  # such as "MUFU.EX2"
    jumps_to: int | None  # the index of a branch's target


def compiled(code, names, architecture):
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(code, "gpukde.cu", [], [])
    for name in names:
        nvrtc.addNameExpression(program, name)
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"-arch=sm_{architecture}"])
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    assert not nvrtc.getProgramLog(program).strip("\0"), nvrtc.getProgramLog(program)
    mangled = [nvrtc.getLoweredName(program, name) for name in names]
    return Compiled(nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program), mangled)


def disassembled(program):
    """The instructions of each of a `Compiled`'s kernels, in the order of its names."""
    from cuda.pathfinder import find_nvidia_binary_utility

    tool = find_nvidia_binary_utility("nvdisasm")
    assert tool, "reading machine code needs nvdisasm: pip install nvidia-cuda-nvdisasm"
    with tempfile.NamedTemporaryFile() as file:
        file.write(program.cubin + b"\0")  # CuPy drops the last byte, as if it ended a string.
        file.flush()
        text = subprocess.check_output([tool, "--print-code", file.name], text=True)
    sections = dict(re.findall(r"^\.text\.(\w+):\n(.*?)(?=^//-----|\Z)", text, re.M | re.S))
    return [_instructions(sections[name]) for name in program.mangled]


def _instructions(text):
    labels = {}
    found = []
    for line in text.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(found)
        elif code := re.match(r"\s+/\*\w+\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)(?:.*`\((\.L_\w+))?", line):
            found.append(code.groups())
    return [Instruction(name, labels[to] if name[:3] == "BRA" else None) for name, to in found]


def uses_local_memory(instructions):
    """Spilled registers and arrays that are indexed at run time both go there."""
    return any(each.name.startswith(("LDL", "STL")) for each in instructions)


def instructions_per_exponential(instructions):
    """The fewest on any way round a loop that has float32 exponentials and no barrier.

    Each way takes the loop's longest stretch of exponentials, and skips what it can besides.
    """
    least = float("inf")
    for last, (_, first) in enumerate(instructions):
        if first is None or first > last:
            continue
        # For each instruction, the (length, exponentials) of the ways from the loop's start to it.
        ways = {first: {(0, 0)}}
        for at in range(first, last):
            name, jumps_to = instructions[at]
            here = set() if name.startswith("BAR") else ways.get(at, set())
            after = {(length + 1, count + (name == "MUFU.EX2")) for length, count in here}
            for following in {at + 1, jumps_to or at + 1}:
                ways.setdefault(following, set()).update(after)
        least = min([least, *((n + 1) / count for n, count in ways.get(last, ()) if count)])
    return least
