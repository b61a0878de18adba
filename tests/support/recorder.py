class Recorder:
    """An observer of the engine that keeps everything."""

    def __init__(self):
        self.records, self.outputs, self.events = [], [], []

    def call_ended(self, record):
        self.records.append(record)

    def function_wrote(self, output):
        self.outputs.append(output)

    def sandbox_changed(self, event):
        self.events.append(event)

    def entered(self, state):
        return [event for event in self.events if event.state == state]

    def printed(self, text):
        return [output for output in self.outputs if text in output.text]
