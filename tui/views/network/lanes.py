"""The edges between the rows of a list, drawn in lanes of box characters like a commit graph."""

from collections.abc import Collection, Sequence

# Keyed by (continues above, continues below): inside a row's horizontal edge, and at its right end.
_CROSSING = {(True, True): "┼", (True, False): "┴", (False, True): "┬", (False, False): "─"}
_AT_RIGHT_END = {(True, True): "┤", (True, False): "╯", (False, True): "╮"}


def format_lanes(input_rows: Sequence[Collection[int]], symbols: Sequence[str]) -> list[str]:
    """Return one line per row. `input_rows[n]` holds the rows that row n reads, and `symbols[n]` is
    its node's character. A row with an empty symbol has no node.
    """
    consumers: list[list[int]] = [[] for _row in input_rows]
    for row, sources in enumerate(input_rows):
        for source in sources:
            consumers[source].append(row)
    target_rows: dict[int, int] = {}  # the target row of each lane in use
    lines = []
    for row, symbol in enumerate(symbols):
        lanes_above = set(target_rows)
        incoming = [lane for lane in sorted(target_rows) if target_rows[lane] == row]
        target_rows = {lane: target for lane, target in target_rows.items() if target != row}
        node_lane = incoming[0] if incoming else 0
        outgoing: list[int] = []
        for consumer in consumers[row]:
            outgoing.append(
                next(
                    n
                    for n in range(node_lane, node_lane + len(target_rows) + 1)
                    if n not in target_rows
                )
            )
            target_rows[outgoing[-1]] = consumer
        last_lane = max((node_lane, *incoming, *outgoing)) if symbol else -1
        line = ""
        for lane in range(max((last_lane, *lanes_above)) + 1):
            connections = lane in lanes_above, lane in target_rows
            if lane == node_lane and symbol:
                line += symbol
            elif node_lane < lane <= last_lane:
                is_connected = lane in incoming or lane in outgoing
                pass_through = "│" if lane in lanes_above else "─"
                line += (
                    (_AT_RIGHT_END if lane == last_lane else _CROSSING)[connections]
                    if is_connected
                    else pass_through
                )
            else:
                line += "│" if lane in lanes_above else " "
            line += "─" if node_lane <= lane < last_lane else " "
        lines.append(line.rstrip())
    return lines
