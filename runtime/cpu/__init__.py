"""The native CPU path: kernels from LLVM, recorded once for symbolic sizes and replayed by one call.

**Recording.** `runner.Runner` cuts a plan into segments. For each, a `recorder.SegmentRecorder` traces the nodes with
`view.View`s (buffer, shape, strides) in place of arrays. The sizes in them are ints, or `sizes.Symbolic`s.

- A node whose inputs are all constant runs now, with its NumPy kernel.
- Arithmetic on sizes becomes entries of the recording's table (`ops.size_arithmetic`).
- Otherwise its *planner* (in `ops/`) checks the shapes, takes temporaries from the `tape.Tape`, and launches native
  kernels. Reshape, Transpose, Slice and Expand only make other views, and If inlines its branch.
- A node without a planner, or whose planner raises `view.Decline`, ends the segment and runs with NumPy.
- A size that depends on data ends the segment too. The next one has it as an input, and so as a symbol (`inputs`).

Each question that a planner asks of a symbolic size leaves a *guard*. So a recording holds for exactly those runs in
which every planner would have done the same.

**A run.** The commands become a `program.Program`, whose temporaries share one arena. A run at new sizes makes one
native call that evaluates the table, checks the guards and patches the commands (`binding`). It then allocates the
outputs, and replays in one call that releases the GIL (`scheduler`, `pool`). If a guard fails, the segment's other
recordings are tried, and then another is made.

**Layout** is in the strides. A convolution's result has the usual shape with its channels innermost in memory. A
planner takes any strides, lays its result out as `view.order` of its main input, and copies only when it must.

**A kernel** is a Python function that writes LLVM IR (`codegen`). With its planner, which `ops.catalog` lists:

    planner = Planners()

    @native
    def _halve(k: Builder, x: Pointer, y: Pointer, size: Val) -> None:
        for i, count in k.vectors(*k.share(size)):
            (y + i).store((x + i).load(k.lanes, count) * 0.5, count)

    @planner("Halve")
    def halve(tape: Tape, x: View) -> View:
        require(x.dtype == F32)
        x, y = contiguous(tape, x), tape.empty(x.shape, F32)
        tape.launch(_halve(x, y, x.size), tape.tasks(x.size, cycles=x.size // 5))
        return y

A planner that tunes by a size computes with `sizes.least` and `sizes.select`, or launches both of two kernels under
`tape.only_if`. `min` and `if` are correct too, but take another recording for each answer.

**Safety.** A kernel touches only what its planner has checked, and never reads past a view's elements. An index that
comes from data is checked with `k.require`; the segment then runs again with NumPy, which raises the error. Nothing
writes to an input, unless the caller has bound it as an output too (`destinations`). No text from a model is compiled.

**Weights** are packed when a recording first needs them, and the plain copy is then dropped (`weights`).

**Fusion** has two halves. The passes in `graphopt.passes.lowering.cpu` group nodes, in the session's copy of the model.
While recording, an element-wise formula becomes the epilogue of the product that feeds it (`ops.epilogue`).
"""
