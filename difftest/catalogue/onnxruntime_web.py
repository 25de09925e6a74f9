"""Known causes in ONNX Runtime Web that the native build does not have."""

from .entry import Entry, Shows, Workaround

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "onnxruntime-web-pad-fused-past-window",
        "onnxruntime-web",
        "A Pad is fused into the pool after it even if it is as wide as the window, which the pool rejects",
        "(Average|Max)Pool",
        lambda s: s.beside("Pad"),
        Shows.FAILURE,
        lambda s: s.says("Pad should be smaller than kernel"),
        workaround=Workaround(advice="turn the graph optimiser off"),
    ),
)
