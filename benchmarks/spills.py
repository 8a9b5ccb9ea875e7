#!/usr/bin/env python3
"""Lists the inner loops of products that keep a sum in memory, which costs such a loop about a sixth of its speed.

    python benchmarks/spills.py target/release/tenon

A tile's sums nearly fill the registers, so a small change nearby, or another compiler, can push one out. For x86-64;
it needs objdump, and exits 1 if it finds one.
"""

import re
import subprocess
import sys

PRODUCT = re.compile(r"vfmadd|vpdpbusd|vdpbf16ps")
STORE_TO_STACK = re.compile(r"mm\d+,\S*\(%rsp\)")
MIN_PRODUCTS = 10
MAX_INSTRUCTIONS = 130


def is_tile(loop: list[str]) -> bool:
    products = sum(bool(PRODUCT.match(instruction)) for instruction in loop)
    return products >= max(MIN_PRODUCTS, len(loop) / 2.5) and any("broadcast" in instruction for instruction in loop)


def main() -> int:
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", sys.argv[1]], text=True)
    instructions: list[str] = []
    positions: dict[str, int] = {}
    tiles = spills = 0
    for address, instruction in re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE):
        positions[address] = len(instructions)
        instructions.append(instruction)
        jump = re.match(r"j\w+ +([0-9a-f]+)", instruction)
        start = positions.get(jump[1]) if jump else None
        if start is not None and len(instructions) - start <= MAX_INSTRUCTIONS and is_tile(instructions[start:]):
            tiles += 1
            if any(STORE_TO_STACK.search(instruction) for instruction in instructions[start:]):
                spills += 1
                print(f"the loop that ends at {address} stores to the stack")
    print(f"{spills} of {tiles} tiles keep a sum in memory")
    return int(spills > 0 or tiles == 0)


if __name__ == "__main__":
    sys.exit(main())
