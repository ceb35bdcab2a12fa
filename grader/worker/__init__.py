"""The code that runs inside the sandbox. A worker consists of three kinds of process:

supervisor          The worker's main process. It stores a submission's files and enforces the limits, but never
                    executes the submission.
fork server         Forked before any submission is read, so its children inherit none. It imports the lab's
                    libraries once.
sandboxed process   Forked by the fork server, and confined before it executes the first line of the submission.
"""
