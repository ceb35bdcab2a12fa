def median(values: list[float]) -> float:
    # TODO: put the values in order yourself, and return the middle.
    ordered: list[float] = []
    for value in values:
        ordered.insert(sum(each < value for each in ordered), value)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[-middle - 1]) / 2
    # END TODO


def spread(values: list[float]) -> float:
    # TODO: return the distance from the lowest value to the highest.
    return max(values) - min(values)
    # END TODO
