import itertools

from readers.dtypes import DType as T


def both(d):
    return {(k, w): v for k, v in d.items() for w in (False, True)}


REACHES = both(
    {
        T.Q4_0: (-7.0, -7.4, -7.7, -8.0, -8.3, -8.7),
        T.Q5_0: (-14.8, -15.2, -15.6, -15.9, -16.2, -16.6),
        T.IQ4_NL: (-140.0, -132.0, -124.0, -116.0, -105.0, 105.0, 113.0, 122.0),
        T.IQ4_XS: (-140.0, -130.0, -120.0, -105.0, 105.0, 113.0, 122.0),
        T.Q3_K: (-3.3, -3.7, -4.1, -4.5),
        T.Q6_K: (-31.5,),
    }
)
STEPS = {T.Q3_K: (0.0, -1.0, 1.0), T.Q6_K: (0.0, -1.0, 1.0, -2.0, 2.0, 3.0, 4.0), T.IQ4_XS: (0.0, -1.0, 1.0)}
g = tuple(itertools.product((-0.35, 0.0, 0.35), repeat=2))
MARGINS = both(dict.fromkeys((T.Q4_1, T.Q5_1, T.Q2_K, T.Q4_K, T.Q5_K), g))
PAIR_STEPS = dict.fromkeys((T.Q2_K, T.Q4_K, T.Q5_K), ((-0.5, -0.5), (-0.5, 0.5), (0.5, -0.5), (0.5, 0.5)))
