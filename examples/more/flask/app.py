"""Compares two texts. Open http://localhost:8080/"""

import difflib

from flask import Flask, render_template_string, request

app = Flask(__name__)

PAGE = """
<!doctype html><title>Compare</title>
<form method="post" action="{{ url_for('compare') }}">
  <label>Old <textarea name="old" rows="8">{{ old }}</textarea></label>
  <label>New <textarea name="new" rows="8">{{ new }}</textarea></label>
  <button>Compare</button>
</form>
<pre>{{ changes }}</pre>
"""


@app.route("/", methods=["GET", "POST"])
def compare():
    old, new = request.form.get("old", ""), request.form.get("new", "")
    changes = difflib.unified_diff(old.splitlines(), new.splitlines(), "old", "new", lineterm="")
    return render_template_string(PAGE, old=old, new=new, changes="\n".join(changes))
