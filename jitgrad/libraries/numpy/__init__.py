"""The traced versions of NumPy's functions, ufuncs and array methods, one family to a module.

They are written as NumPy on traced arrays, or with IR builders, and take NumPy's own parameter names.
Unlike the user's code they are not rewritten: here `np.zeros` makes a plain array, and `asarray` is
what turns plain or nested values into a traced one.
"""
