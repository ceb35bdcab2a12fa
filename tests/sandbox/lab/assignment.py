def answer(case):
    # TODO: return the length of the case's name.
    return len(case)
    # Your code ends here.
