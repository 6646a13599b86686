"""The tuned CPU path: native kernels from LLVM, recorded for each input shape and replayed by one call.

**A run.** `runner.Runner` cuts a plan into segments. The first time it meets a set of input layouts, a
`recorder.Recorder` walks the nodes with `view.View`s (buffer, shape, strides) in place of arrays:

- A node whose inputs are all known (constants, shapes, and what follows from them) runs now, with its NumPy kernel.
- Otherwise its *planner* (`planners.planner`, in `ops/`) checks the shapes, takes temporaries from the `tape.Tape`,
  and launches native kernels. Reshape, Transpose, Slice and Expand only make other views, and If inlines its branch.
- A node without a planner, or whose planner raises `view.Decline`, ends the segment and runs with NumPy.

The commands become a `program.Program`, whose temporaries share one arena. A later run with the same layouts compares
them, allocates the outputs, and makes one call that releases the GIL (`scheduler`, `pool`). Sizes are arguments, so
other shapes take another recording but no compilation.

**Layout** is in the strides. A convolution's result has the usual shape with its channels innermost in memory. A
planner takes any strides, lays its result out as `view.order` of its main input, and copies only when it must.

**A kernel** is a Python function that writes LLVM IR (`codegen`). With its planner:

    @native
    def _halve(k: Builder, x: Pointer, y: Pointer, size: Val) -> None:
        for i, count in k.vectors(*k.share(size)):
            (y + i).store((x + i).load(k.lanes, count) * 0.5, count)

    @planner("Halve")
    def halve(tape: Tape, x: View) -> View:
        require(x.dtype == F32)
        x, y = contiguous(tape, x), tape.empty(x.shape, F32)
        tape.launch(_halve(x, y, x.size), tape.tasks(x.size, cycles=0.2))
        return y

**Safety.** A kernel touches only what its planner has checked, and never reads past a view's elements. An index that
comes from data is checked with `k.require`; the segment then runs again with NumPy, which words the error. Nothing
writes to an input. No text from a model is ever compiled.

**Weights** are packed when a recording first needs them, and the plain copy is then dropped (`weights`).

**Fusion** has two halves. The passes in `graphopt.passes.lowering.cpu` group nodes, in the session's copy of the model.
While recording, an element-wise formula becomes the epilogue of the product that feeds it (`ops.epilogue`).
"""
