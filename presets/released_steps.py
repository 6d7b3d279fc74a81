"""How the built-in lessons of earlier releases map to today's.

Progress files and submissions identify a built-in step by its id alone, so rewording needs no entry
here. A new lesson title, a removed step and a changed answer each need one.
"""

from convscope.engine.course.progress import StepKey

# By lesson id. A submission names its lesson only by title.
FORMER_TITLES = {
    "question": "Can it read your writing?",
    "window": "One window, one number",
    "pattern": "A filter is a pattern",
    "kernels": "Hand-made kernels",
    "colour": "Colour and depth",
    "flip": "Convolution or correlation?",
    "dense": "The cost of dense layers",
    "neurons": "The neuron story",
    "both-ways": "Dense and conv, both ways",
    "invariance": "A little invariance",
    "without": "Doing without",
    "stacking": "Stacking",
    "effective": "The effective field",
    "dilation": "Dilation",
    "answer": "From picture to answer",
    "downhill": "Going downhill",
    "learned": "What gets learned",
    "myths": "Often said, and wrong",
    "learning": "Backpropagation",
    "failing": "When training fails",
    "batch-norm": "Batch norm",
    "cheaper": "Cheaper and wider",
    "full-size": "Back to full size",
    "borrowed": "Borrowed features",
    "why": "Why, and how to fool it",
    "reader": "Build the reader",
}
# The id of the step at which a learner resumes instead. The removed step's record stays in the
# progress file, and its autosave in the recent list.
REMOVED_STEPS: dict[StepKey, str] = {
    ("question", "another"): "inside",
    ("kernels", "horizontal"): "blur",
    ("colour", "ten"): "second-layer",
    ("flip", "trap"): "recap",
    ("neurons", "colour"): "share",
    ("both-ways", "same"): "full-size",
    ("both-ways", "work"): "full-size",
    ("equivariance", "round"): "border",
    ("equivariance", "scale"): "border",
    ("pooling", "geometric"): "background",
    ("without", "stripes"): "learned",
    ("stacking", "kernel"): "jump",
    ("stacking", "strides"): "vgg",
    ("effective", "dead"): "trained",
    ("dilation", "step"): "double",
    ("answer", "design"): "recap",
    ("cheaper", "price"): "branches",
}
# The correct answer before the question changed. Attempts at that question keep their results.
FORMER_ANSWERS: dict[StepKey, float] = {
    ("window", "next"): -1,
    ("dense", "flatten"): 5,
    ("both-ways", "matrix"): 4,
    ("stacking", "centre"): 12,
}
# Format 1 of the progress file numbers the steps. A dash is one that has no equivalent.
_FORMAT_1_STEPS = {
    "window": "slide sum next sweep",
    "pattern": "peak second design channels relu -",
    "kernels": "edges flat horizontal blur -",
    "stride": "stops missed padding dark-frame - unused real",
    "colour": "mix depth ten second-layer",
    "one-by-one": "one-pixel yellow narrow",
    "flip": "turned flipped undo trap",
    "dense": "moved flatten bill - any-size",
    "neurons": "cut colour - share differ -",
    "both-ways": "matrix same work full-size search one-by-one",
    "equivariance": "slide turn scale border stride",
    "pooling": "- max average - background - - work",
    "invariance": "losers inside across - -",
    "without": "stripes learned three-ways all-cnn gap - price",
    "stacking": "two kernel jump centre square strides vgg",
    "effective": "paths root bell ragged dead trained widen -",
    "dilation": "span step double price holes",
    "answer": "anything shapes flatten softmax loss design",
    "learning": "check uses downhill/many creeping",
    "learned": "linear mlp colours deeper -",
    "bias": "freedom few moved shuffled",
    "myths": "one-channel bigger invariant pool-weights dilation one-by-one equal faster",
}


def get_format_1_step_keys() -> dict[StepKey, StepKey]:
    """Map the (lesson id, step number) keys of format 1 to (lesson id, step id)."""
    return {
        (lesson, str(number)): (step_id.rpartition("/")[0] or lesson, step_id.rpartition("/")[2])
        for lesson, step_ids in _FORMAT_1_STEPS.items()
        for number, step_id in enumerate(step_ids.split(), 1)
        if step_id != "-"
    }
