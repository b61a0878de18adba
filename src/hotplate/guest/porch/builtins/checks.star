# The checks that starlark_checks.py puts into a script. Its `PREDICATES` are defined here, and so
# are `decline`, `stop` and `write`.

def need(condition, what):
    if not condition:
        decline("Go's Starlark may differ on " + what)

def narrow(value):
    need(type(value) != "string" or is_ascii(value), "text that is not ASCII")
    return value

def simple(value, printed = False):
    kind = type(value)
    if kind in ("list", "tuple", "dict"):
        for each in value.items() if kind == "dict" else value:
            simple(each, printed)
    elif kind == "string":
        need(not printed or is_printable(value), "quoting " + repr(value[:100]))
    elif kind == "float":
        low, high = (1e-4, 1e6) if printed else (0, float("inf"))
        need(value == 0 or (low <= abs(value) and abs(value) < high), "the number " + str(value))
    else:
        is_kept = kind == "opaque_python_object" and not printed
        need(kind in ("int", "bool", "NoneType") or is_kept, "a value of the type " + kind)
    return value

def shown(value, template = ""):
    is_bare = type(value) == "string" and "%r" not in template and "!r" not in template
    return value if is_bare else simple(value, True)

def percent(left, right):
    if type(left) == "string":
        verbs = [each[:1] for each in left.replace("%%", "").split("%")[1:]]
        values = right if type(right) == "tuple" else (right,)
        for verb, value in zip(verbs, values):
            is_whole = verb in ("d", "o", "x", "X") and type(value) == "int"
            need(verb in ("s", "r") or is_whole, "the format %" + verb)
            shown(value, left)
    result = left % right
    need(type(result) != "float" or result != 0, "the sign of a zero")
    return result

def format(template, args, named):
    for value in args + named.values():
        shown(value, template)
    return template.format(*args, **named)

def formatter(template):
    return lambda *args, **named: format(template, list(args), named)

def spaced(value):
    # The two have other ideas of white space.
    need(type(value) != "string" or not has_odd_space(value), "unusual white space")
    return value

def cased(value):
    need(type(value) != "string" or has_simple_case(value), "the case of some letters")
    return value

def searcher(value, name):
    method = getattr(value, name)
    if type(value) != "string":
        return method

    def search(*args):
        sought = args[0] if args and type(args[0]) == "tuple" else args[:1]
        if name == "rsplit":
            # Go looks for the separator from the left even here.
            need(not any([overlaps_itself(each) for each in sought]), "a separator that overlaps")
        elif name.endswith("strip") or len(args) > 1:
            need("" not in sought, "an empty argument to `" + name + "`")
        return method(*args)

    return search

def among(value, values):
    need(type(values) != "range" or type(value) == "int", "what is in a range")
    return value in values

def missing(*args, **named):
    need(False, "`dir`, `getattr` and `struct`")

def compared(value):
    need("<opaque python object>" not in repr(value), "a time, or a map with numbers as keys")
    return value

def own_str(value):
    return str(shown(value))

def own_repr(value):
    return repr(simple(value, True))

def own_len(value):
    return len(narrow(value))

def own_hash(value):
    return hash(narrow(value))

def own_int(value, *args, **named):
    need(type(value) != "string" or is_whole_number(value), "the number " + repr(value))
    return int(value, *args, **named)

def own_float(value):
    need(type(value) != "string" or is_number(value), "the number " + repr(value))
    return float(value)

def own_type(value):
    if type(value) not in ("list", "tuple", "dict", "float"):
        simple(compared(value))
    return type(value)

def own_hasattr(value, name):
    need(is_method(name), "the attribute " + name)
    own_type(value)
    return hasattr(value, name)

def own_print(*values, sep = " "):
    write(sep.join([str(each) for each in values]))

def own_fail(*values, sep = " "):
    stop(sep.join([str(each) for each in values]))
