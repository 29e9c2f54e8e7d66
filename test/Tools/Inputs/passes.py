from tegula.passes import PassManager, find, ir, register


@register
def mark_functions(module, count=1, with_word="none"):
    """Gives each function an attribute."""
    for function in find(module, "func.func"):
        function.attributes["mine.mark"] = ir.StringAttr.get(with_word * count)


@register("tidy")
def run_upstream_passes(module):
    PassManager.parse("canonicalize,cse").run(module)


@register
def refuse_sums(module):
    for op in find(module, "arith.addi"):
        op.location.emit_error("no sums")


@register
def misspell(module):
    find(module, "arith.adi")


@register
def erase_returns(module):
    for op in find(module, "func.return"):
        op.erase()
