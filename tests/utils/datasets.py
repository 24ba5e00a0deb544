"""A data set made of a function, for either library."""


def indexed(T, function, size=23):
    members = {"__len__": lambda self: size, "__getitem__": lambda self, index: function(index)}
    return type("Indexed", (T.utils.data.Dataset,), members)()
