def call(student, probe):
    return {"answer": student.answer(probe.case)}
