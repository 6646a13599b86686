"""Optimization barriers, which keep LLVM from rearranging a loop that is laid out to use every register."""

from graphopt.runtime.cpu.codegen.values import Val


def pinned(vector: Val) -> Val:
    """The same vector, in a register at this point. LLVM regroups no sum across it, and keeps the pins in order."""
    k = vector.k
    if not (k.target.is_x86 or k.target.is_arm):
        return vector
    kind = "w" if k.target.is_arm else "v" if k.lanes == 16 else "x"
    return Val(k, k.emit(f'call {vector.type} asm sideeffect "", "={kind},0"({vector})'), vector.dtype, vector.lanes)


def opaque(number: Val) -> Val:
    """The same integer, of which LLVM knows nothing, so that it takes no shortcut that it only thinks is one."""
    return Val(number.k, number.k.emit(f'call {number.type} asm "", "=r,0"({number})'), number.dtype)
