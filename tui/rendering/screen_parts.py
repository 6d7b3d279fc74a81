"""Names of the screen parts that a lesson step or an exported figure can hide."""

SCREEN_PARTS = frozenset(
    """
    tabs status layers legend arithmetic code size parameters
    kernels maps names shapes trace softmax loss faults work dense field gap paths effective
    change survey pages answer evidence slope check filters gradients moved
    """.split()
)
# The parts hidden by `export --without chrome`. "chrome" itself means a view's explanatory text.
CHROME_PARTS = frozenset("chrome layers code size parameters loss faults pages".split())
