"""The ops of ATen that we know we lack. The manual's page of ops is written from this table."""

from __future__ import annotations

RANDOM = "it draws random numbers; for dropout call model.eval(), and otherwise draw them outside"

_TABLE = {
    RANDOM: """bernoulli cauchy exponential geometric log_normal multinomial native_dropout normal
        poisson rand rand_like randint randint_like randn randn_like randperm
        rrelu_with_noise uniform""",
    "Fourier transforms are not supported": "_fft_c2c _fft_c2r _fft_r2c",
    "matrix factorisations, and what is solved by them, are not supported": """_linalg_det
        _linalg_eigh _linalg_eigvals _linalg_slogdet _linalg_solve_ex _linalg_svd cholesky
        cholesky_inverse cholesky_solve geqrf linalg_cholesky_ex linalg_eig
        linalg_householder_product linalg_inv_ex linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq
        linalg_lu linalg_lu_factor_ex linalg_lu_solve linalg_matrix_exp linalg_pinv linalg_qr
        linalg_solve_triangular lu_unpack ormqr triangular_solve""",
    "this special function is not supported": """special_airy_ai special_bessel_j0 special_bessel_j1
        special_bessel_y0 special_bessel_y1 special_chebyshev_polynomial_t
        special_chebyshev_polynomial_u special_chebyshev_polynomial_v special_chebyshev_polynomial_w
        special_hermite_polynomial_h special_hermite_polynomial_he special_laguerre_polynomial_l
        special_legendre_polynomial_p special_modified_bessel_k0 special_modified_bessel_k1
        special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1
        special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u
        special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w
        special_spherical_bessel_j0""",
}

REFUSED = {name: reason for reason, names in _TABLE.items() for name in names.split()}
"""The reason for each."""
