/* Walks the table of public ops. Each is in a sample, which under vmap must give what a loop does, and whose
 * derivatives must match finite differences, in both modes and to the second order. */
#include "support/program.h"

#include "trace/schema.h"

#include <ctype.h>
#include <string.h>

/* A sample takes those of these that it names. */
static const struct {
    const char *name, *dtype, *sizes, *bounds;
} inputs[] = {
    {"x", "f64", "2, 3", "-2 .. 2"},
    {"y", "f64", "2, 3", "-2 .. 2"},
    {"v", "f64", "3", "-2 .. 2"},
    {"p", "f64", "2, 3", "0.1 .. 0.9"},
    {"m", "f64", "3, 3", "-1 .. 1"},
    {"image", "f64", "1, 2, 3, 4", "-2 .. 2"},
    {"kernel", "f64", "2, 2, 2, 2", "-1 .. 1"},
    {"volume", "f64", "1, 2, 2, 2, 3", "-2 .. 2"},
    {"grid", "f64", "1, 2, 1, 2", "-1.3 .. 1.3"},
    {"i", "i64", "2", "0 .. 3"},
    {"mask", "bool", "2, 3", "0 .. 2"},
};

#define DEFINITE "m @ t(m) + eye(3, dtype=f64)"
#define STEPS "view(x, 2, 1, 3)"
#define STATE "view(v, 1, 1, 3)"
#define ONE_LAYER "1, 0, False, False, False"
#define ROWS "expand(unsqueeze(i, 1), 2, 3)"
#define COLUMN "unsqueeze(i, 1)"
#define Z "complex(x, y)"
#define COMPLEX_MATRIX "complex(m, m * m)"
#define PARTS(list) "[view_as_real(cat([" list "], -1))]" /* gradcheck takes real results */

/* Each gives a list of tensors. */
static const char *const samples[] = {
    "[abs(x), neg(x), sign(x), reciprocal(p), square(x), sqrt(p), rsqrt(p), nan_to_num(x)]",
    "[exp(x), expm1(x), log(p), log2(p), log10(p), log1p(p), erf(x), lgamma(p)]",
    "[sin(x), cos(x), tan(p), asin(p), acos(p), atan(x), sinh(x), cosh(x), atanh(p)]",
    "[asinh(x), acosh(p + 1), exp2(x), sinc(x), erfc(x), erfinv(p), digamma(p), digamma(p - 2), hypot(x, v)]",
    "[polygamma(1, x), polygamma(2, p), special_zeta(2.5, p), nextafter(x, y)]",
    "[igamma(sum(i) + 0.5, exp(x)), igammac(sum(i) + 1, p)]",
    "[special_erfcx(x), special_log_ndtr(2 * x), special_ndtri(p)]",
    "[i0(x), special_i1(x), special_i0e(9 * x), special_i1e(x)]",
    "[x * 2, special_modified_bessel_i0(i), special_modified_bessel_i1(i), special_modified_bessel_k0(i), "
    "special_modified_bessel_k1(i)]",
    "[x * 2, special_scaled_modified_bessel_k0(i), special_scaled_modified_bessel_k1(i), special_airy_ai(i)]",
    "[x * 2, special_bessel_j0(i), special_bessel_j1(i), special_bessel_y0(i), special_bessel_y1(i), "
    "special_spherical_bessel_j0(i)]",
    "[x * 2, special_chebyshev_polynomial_t(0.3, i), special_chebyshev_polynomial_u(i, 3), "
    "special_chebyshev_polynomial_v(i, 2), special_chebyshev_polynomial_w(i, 2)]",
    "[x * 2, special_shifted_chebyshev_polynomial_t(i, 2), special_shifted_chebyshev_polynomial_u(i, 2), "
    "special_shifted_chebyshev_polynomial_v(i, 2), special_shifted_chebyshev_polynomial_w(i, 2)]",
    "[x * 2, special_hermite_polynomial_h(i, 3), special_hermite_polynomial_he(i, 3), "
    "special_laguerre_polynomial_l(i, 3), special_legendre_polynomial_p(i, i)]",
    "frexp(x)",
    "[fmod(x, p), fmax(x, v), fmin(x, y), copysign(x, y), signbit(x), logical_xor(mask, x)]",
    "[bitwise_and(i, 1), bitwise_or(i, 4), bitwise_xor(i, 3), bitwise_not(mask) * x, bitwise_left_shift(1, "
    "i), "
    "bitwise_right_shift(7, i)]",
    "[bitwise_and_(i + 0, 1), bitwise_or_(i + 0, 4), bitwise_xor_(i + 0, 3), bitwise_left_shift_(i + 0, i), "
    "bitwise_right_shift_(i + 4, i) * sum(x)]",
    "[selu(x), celu(x, 2), threshold(x, 0.5, 3), hardsigmoid(2 * x), softshrink(x)]",
    "[logit(p), logit(p, 0.3), special_entr(p), special_xlog1py(x, p), sinc(x / 1000)]",
    "[pixel_shuffle(view(kernel, 4, 2, 2), 2), pixel_unshuffle(kernel, 2), channel_shuffle(view(kernel, 1, "
    "4, 4), 2)]",
    "[floor(x) * x, ceil(x) * x, round(x, decimals=1) * x, trunc(x) * x]",
    "[add(x, v, alpha=2), sub(v, x), mul(x, v), div(x, p), pow(p, x), pow(x, 3), pow(p, -1.5), pow(2, x)]",
    "[remainder(x, p), floor_divide(x, p), div(x, p, rounding_mode=\"trunc\"), remainder(7, i + 1)]",
    "[clamp_min(x, v), clamp_max(x, y), clamp_min(x, 0)]",
    "[maximum(x, v), minimum(x, y), atan2(x, y), logaddexp(x, v), xlogy(x, p), clamp(x, y, v), clamp(x, 0)]",
    "[lerp(x, y, p), lerp(x, v, 0.7), addcmul(x, y, v, value=2), addcdiv(x, y, p), sub(x, y, alpha=sum(i))]",
    "[eq(x, y), ne(x, y), lt(x, v), le(x, 0), gt(x, y), ge(x, y), where(mask, x, v)]",
    "[logical_and(mask, x), logical_or(mask, v), logical_not(mask) * x, isnan(x), isinf(x), isfinite(x)]",
    "[masked_fill(x, mask, 2), masked_fill(v, mask, sum(y))]",
    "[relu(x), leaky_relu(x), elu(x), gelu(x), gelu(x, approximate=\"tanh\"), silu(x), mish(x)]",
    "[sigmoid(x), tanh(x), softplus(x, 2, 1), hardtanh(x), hardswish(2 * x), logsigmoid(x), glu(x, 0)]",
    "[softmax(x, 0), log_softmax(x, -1), softmax(sum(x), 0)]",

    "[sum(x), mean(x, -1, True), prod(x, 0), var(x, 1), std(x), logsumexp(x, 0), cumsum(x, 1), cumprod(x, "
    "-1)]",
    "[amax(x, 0), amin(x), max(x), min(x), max(x, y), argmax(x), argmin(x, 1), any(mask, 0), all(mask)]",
    "[linalg_vector_norm(x), linalg_vector_norm(x, 3, 1), linalg_vector_norm(x, inf), argsort(x, 0)]",
    "max(x, 1)",
    "min(x, 0, True)",
    "sort(x)",
    "topk(x, 2)",
    "kthvalue(x, 2)",
    "median(x, 1)",
    "nanmedian(x, 1)",
    "mode(x)",
    "[cov(x, aweights=exp(v)), corrcoef(x), x * histc(i * 1.0, 3)]",
    "histogram(i * 1.0, 3) + histogramdd(view(i * 1.0, 1, 2), [2, 1]) + (x * 2,)",
    "[put(x, i, narrow(v, 0, 0, 2), True), combinations(v), nonzero_static(mask, size=2), as_strided(x, [2, "
    "2], [1, 2])]",
    "[grouped_mm(x, stack([m, t(m)]), offs=tensor([1, 2], dtype=i32)), grouped_mm(x, m, offs=tensor([1, 3], "
    "dtype=i32))]",
    "[ctc_loss(log_softmax(m, 1), remainder(i, 2) + 1, [3], [2]), interpolate(image, [2, 3], "
    "mode=\"bicubic\", antialias=True)]",
    "[fractional_max_pool2d(image, 2, 2, _random_samples=full([1, 2, 2], 0.4, dtype=f64)), "
    "fractional_max_pool3d(volume, 1, 1, _random_samples=zeros([1, 2, 3], dtype=f64))]",
    "cummax(x, 1)",
    "cummin(x, 0)",
    "var_mean(x, 1)",
    "std_mean(x)",
    "[median(x), logcumsumexp(flatten(x), 0), searchsorted(cumsum(p, 1), x), bucketize(x, cumsum(abs(v), "
    "0))]",

    "[view(x, 6), reshape(t(x), [-1]), flatten(x), unflatten(x, 1, [1, 3]), squeeze(image), unsqueeze(x, 1)]",
    "[transpose(x, 0, 1), permute(image, 3, 0, 2, 1), movedim(image, 1, -1), expand(v, 2, 3), expand_as(v, "
    "x)]",
    "[slice(x, 1, 0, 3, 2), select(x, 0, 1), narrow(x, 1, 1, 2), diagonal(x, 1)]",
    "split(x, 2, 1)",
    "chunk(x, 2)",
    "unbind(x, 1)",
    "[clone(x), contiguous(t(x)), to(x, i32), cat([x, m]), stack([x, y], 1), repeat(v, 2, 2)]",
    "[repeat_interleave(x, 2, 1), flip(x, [1]), roll(x, 1), tril(x), triu(x, 1), diag(v, 1), diag(x)]",
    "[pad(x, [1, -1], value=2), pad(x, [2, 1], \"reflect\"), pad(x, [1, 1], \"circular\")]",
    "[index_select(x, 1, i), gather(x, 1, " COLUMN "), one_hot(i, 3), embedding(i, m)]",
    "[scatter(x, 1, " COLUMN ", y), scatter(x, 1, " COLUMN ", 2), scatter_add(x, 1, " COLUMN ", y)]",
    "[index_add(m, 0, i, x), index_copy(m, 0, tensor([2, 0]), x)]",
    "[take(x, i - 3), index_fill(x, 1, i, sum(y)), masked_scatter(x, mask, y), unfold_dim(x, 1, 2, 1)]",
    "[scatter_reduce(m, 0, " ROWS ", x, \"prod\"), scatter_reduce(m, 0, " ROWS ", x, \"amax\"), "
    "scatter_reduce(m, 0, " ROWS ", x, \"sum\", include_self=False)]",
    "[index_reduce(m, 0, i, x, \"mean\"), index_reduce(m, 0, i, x, \"amin\", include_self=False)]",
    "[index(image, [None, remainder(i, 2), None, i]), index(m, [" COLUMN ", i - 3])]",
    "[index_put(m, [None, i], t(x), True), index_put(x, [mask], sum(y)), index_put_(clone(m), [i], x, True)]",
    "[scatter_reduce_(clone(m), 0, " ROWS ", x, \"amin\"), index_reduce_(clone(m), 0, i, x, \"prod\"), "
    "index_fill_(clone(m), 0, i, 2)]",
    "[repeat_interleave(x, stack([select(i, 0, 0), 2 - select(i, 0, 0)]), 0, output_size=2)]",
    "[embedding_bag(i, m, tensor([0, 0, 1])), embedding_bag(unsqueeze(i, 0), m, mode=\"max\")]",

    "[matmul(x, v), mm(x, m), bmm(view(x, 2, 1, 3), view(y, 2, 3, 1)), addmm(v, x, m), dot(v, v), outer(v, "
    "v)]",
    "[mv(x, v), baddbmm(v, view(x, 2, 1, 3), stack([m, t(m)])), addbmm(m, view(x, 2, 3, 1), view(y, 2, 1, "
    "3))]",
    "[bilinear(x, y, stack([m, t(m), m * m]), v), weight_norm(m, unsqueeze(v, 1)), pdist(m, 3)]",
    "[cdist(x, m), cdist(x, m, 2, \"use_mm_for_euclid_dist\"), cdist(x, m, 1), cdist(x, m, inf)]",
    "[linalg_det(m), logdet(" DEFINITE "), cholesky_inverse(linalg_cholesky(" DEFINITE "))]",
    "linalg_cholesky_ex(" DEFINITE ")",
    "linalg_inv_ex(" DEFINITE ")",
    "linalg_solve_ex(" DEFINITE ", t(x))",
    "[einsum(\"ij,jj,kj->ki\", x, m, y), linalg_cross(x, y)]",
    "[linalg_cholesky(" DEFINITE "), cholesky_solve(t(x), linalg_cholesky(" DEFINITE "))]",
    "[linalg_solve(" DEFINITE ", v), linalg_inv(m + 3 * eye(3, dtype=f64))]",
    "[linalg_solve_triangular(" DEFINITE ", x, upper=True, left=False)]",
    "[linalg_eigvalsh(m + t(m)), linalg_svdvals(x)]",
    "linalg_eigh(m + t(m))",
    "linalg_svd(x, False)",
    "linalg_slogdet(m)",
    "linalg_qr(x)",
    "linalg_qr(t(x))",
    "linalg_lu(x)",
    "linalg_lu_factor(t(x))",
    "linalg_lu_factor_ex(m)",
    "lu_unpack(m, tensor([2, 3, 3], dtype=i32))",
    "geqrf(detach(m)) + (v * v,)",
    "[linalg_householder_product(m, v), ormqr(m, v, x, False), linalg_matrix_exp(m), linalg_pinv(x)]",
    "[linalg_lu_solve(" DEFINITE ", tensor([2, 3, 3], dtype=i32), t(x), adjoint=True)]",
    "linalg_lstsq(t(x), v)",
    "complex_parts(stack(linalg_qr(" COMPLEX_MATRIX ")))",
    "[sum(exp(real(linalg_eigvals(m))))]",

    "[real(" Z "), imag(" Z "), abs(" Z "), angle(" Z "), view_as_real(sgn(" Z "))]",
    PARTS("polar(p, x), conj(" Z ") * " Z ", resolve_conj(conj_physical(" Z
          ")), view_as_complex(stack([x, y], -1))"),
    PARTS("exp(" Z "), log(" Z "), sqrt(" Z "), tanh(" Z "), asin(" Z "), pow(" Z ", 1.5j), v / " Z),
    PARTS("cumprod(" Z ", 1), " Z " @ " COMPLEX_MATRIX ", linalg_pinv(t(" Z "))"),
    PARTS("linalg_inv(" COMPLEX_MATRIX "), linalg_matrix_exp(" COMPLEX_MATRIX ")"),
    "[linalg_svdvals(" Z "), view_as_real(logdet(" COMPLEX_MATRIX "))]",
    PARTS("fft_fft(x), fft_ifft(" Z ", 4), fft_fft2(" Z "), fft_ifft2(x), fft_fftn(x), fft_ifftn(" Z ")"),
    PARTS("fft_rfft(x, 4), fft_rfft2(x), fft_rfftn(x), fft_ihfft(x), fft_ihfft2(x), fft_ihfftn(x)"),
    "[fft_irfft(" Z "), fft_irfft2(" Z ", [2, 5]), fft_irfftn(" Z "), fft_hfft(" Z "), fft_hfft2(" Z
    "), fft_hfftn(" Z ")]",
    "[fft_fftshift(x) * fft_fftfreq(3), fft_ifftshift(x) * fft_rfftfreq(4)]",
    "[istft(stft(flatten(x), 4, window=pad(v, [0, 1]), return_complex=True), 4, window=hamming_window(4, "
    "dtype=f64))]",
    "[v * hann_window(3) + blackman_window(3) * bartlett_window(3)]",

    "[linear(x, m, v), conv1d(x, select(kernel, 2, 0), padding=1)]",
    "[conv2d(image, kernel, stride=[1, 2], padding=1), conv_transpose2d(image, kernel, stride=2, groups=2)]",
    "[max_pool1d(x, 2, 1), avg_pool2d(image, 2, padding=1), adaptive_avg_pool2d(image, [2, 3])]",
    "max_pool2d(image, 2, ceil_mode=True, return_indices=True)",
    "[interpolate(image, [4, 3]), interpolate(image, scale_factor=1.5, mode=\"bilinear\")]",
    "[conv3d(volume, view(kernel, 2, 2, 2, 1, 2), padding=1), conv_transpose3d(volume, view(kernel, 2, 1, 2, "
    "2, 2)), "
    "conv_transpose1d(x, select(kernel, 2, 0), stride=2)]",
    "[max_pool3d(volume, 2, 1), avg_pool3d(volume, 2, padding=1), avg_pool1d(x, 2, 1)]",
    "[adaptive_avg_pool1d(x, 2), adaptive_avg_pool3d(volume, 2), adaptive_max_pool1d(x, 2), "
    "adaptive_max_pool3d(volume, [1, 2, 2])]",
    "adaptive_max_pool2d(image, [2, 3], True)",
    "[interpolate(image, [2, 5], mode=\"bicubic\"), interpolate(volume, 3, mode=\"trilinear\")]",
    "[grid_sample(image, grid), grid_sample(image, grid, \"bicubic\", \"reflection\", True)]",
    "[multi_margin_loss(x, i, 2), multilabel_margin_loss(x, " ROWS " - arange(3) * unsqueeze(gt(i, 0), 1))]",
    "[instance_norm(image), gaussian_nll_loss(x, y, p, True)]",
    "[layer_norm(x, [3], v, v), rms_norm(x, [3], v), group_norm(image, 2)]",
    "[batch_norm(m, None, None, v, v, training=True), normalize(x), cosine_similarity(x, y)]",
    "[scaled_dot_product_attention(x, m, m, is_causal=True), scaled_dot_product_attention(x, m, m, y)]",
    "lstm_cell(x, [y, p], repeat(m, 4, 1), repeat(t(m), 4, 1), repeat(v, 4))",
    "[gru_cell(x, y, repeat(m, 3, 1), repeat(t(m), 3, 1)), rnn_tanh_cell(x, y, m, m, v), "
    "rnn_relu_cell(x, y, m, m, None, v)]",
    "lstm(" STEPS ", [" STATE ", " STATE "], [repeat(m, 4, 1), repeat(t(m), 4, 1), m], False, " ONE_LAYER ")",
    "gru(" STEPS ", " STATE ", [repeat(m, 3, 1), repeat(t(m), 3, 1)], False, " ONE_LAYER ")",
    "rnn_tanh(" STEPS ", view(y, 2, 1, 3), [m, t(m), t(m), m], False, 1, 0, False, True, False)",
    "rnn_relu(" STEPS ", " STATE ", [m, t(m), v, v], True, " ONE_LAYER ")",
    "[sgd_step_(clone(x), y, clone(p), lr=0.1, momentum=sum(v), nesterov=True, weight_decay=0.5)]",
    "[adam_step_(clone(x), y, zeros([]) * sum(i), clone(y), clone(p), lr=sum(v), weight_decay=0.5)]",
    "[mse_loss(x, y), l1_loss(x, y), smooth_l1_loss(x, y), huber_loss(x, y, \"none\"), kl_div(x, p)]",
    "[cross_entropy(x, i), cross_entropy(x, i, label_smoothing=0.1), cross_entropy(x, p), nll_loss(x, i)]",
    "[binary_cross_entropy(p, flip(p, [0])), binary_cross_entropy_with_logits(x, p, pos_weight=exp(v))]",

    "[all_reduce(x, \"mean\"), broadcast_from(x), all_gather(x, 1), reduce_scatter(x)]",
    "[x + zeros([3]) + ones([3]) * full([3], 2) + arange(3) * linspace(0, 1, 3)]",
    "[zeros_like(x), ones_like(x), full_like(x, 2) * x]",
    "[add_(clone(x), y), sub_(clone(x), v), mul_(clone(x), y), div_(clone(x), p), pow_(clone(p), x)]",
    "[neg_(clone(x)), sqrt_(clone(p)), exp_(clone(x)), relu_(clone(x)), sigmoid_(clone(x)), tanh_(clone(x))]",
    "[clamp_(clone(x), 0), lerp_(clone(x), y, p), addcmul_(clone(x), y, p), addcdiv_(clone(x), y, p)]",
    "[embedding_renorm_(clone(m), i, 0.5, 2)]",
    "[copy_(clone(x), v), fill_(clone(x), 2), zero_(clone(x)), masked_fill_(clone(x), mask, 2)]",
    "[index_add_(clone(m), 0, i, x), index_copy_(clone(m), 0, tensor([2, 0]), x)]",
    "[scatter_(clone(x), 1, " COLUMN ", y), scatter_add_(clone(x), 1, " COLUMN ", y)]",
};

/* These give other numbers in a loop, or no tensor of their own. Those that `vmap` takes are mapped in their
 * own suites. */
static const char UNSAMPLED_GROUPS[] = "random, autograd, checks, quantization, selections";

/* Its two results are complex and differ in shape, so no list holds their parts. The suite `complex` has it.
 */
static const char UNSAMPLED_OP[] = "linalg_eig";

/* Whether `word` is in the sample as a whole name. */
static bool mentions(const char *sample, const char *word) {
    for (const char *at = sample; (at = strstr(at, word)); at++) {
        char before = at[at == sample ? (int)strlen(at) : -1], after = at[strlen(word)];
        if (!isalnum(before) && before != '_' && !isalnum(after) && after != '_')
            return true;
    }
    return false;
}

TEST(every_op_is_in_a_sample) {
    for (int i = 0; i < op_count(); i++) {
        const op *row = op_at(i);
        bool found = row->flags & OP_INTERNAL || strstr(UNSAMPLED_GROUPS, op_group_name(row)) ||
                     strcmp(row->name, UNSAMPLED_OP) == 0;
        for (int j = 0; j < LENGTH(samples) && !found; j++)
            found = mentions(samples[j], row->name);
        ck_assert_msg(found, "%s needs a sample", row->name);
    }
}

/* The sample's inputs, between commas. `pattern` is given each one's name. */
static const char *each_input(const char *sample, const char *pattern) {
    text list = {0};
    for (int i = 0; i < LENGTH(inputs); i++)
        if (mentions(sample, inputs[i].name))
            append(&list, pattern, inputs[i].name);
    return list.at;
}

/* The lines up to the body. A batched input has three rows. */
static text begin_program(const char *sample, bool batched) {
    text comments = {0}, parameters = {0}, program = {0};
    for (int i = 0; i < LENGTH(inputs); i++) {
        if (!mentions(sample, inputs[i].name))
            continue;
        const char *name = format("%s%s", inputs[i].name, batched ? "_rows" : "");
        append(&comments, "# %s in %s\n", name, inputs[i].bounds);
        append(&parameters, "%s: \"%s[%s%s]%s\", ", name, inputs[i].dtype, batched ? "3, " : "",
               inputs[i].sizes, !batched && inputs[i].dtype[0] == 'f' ? " requires_grad" : "");
    }
    append(&program, "%sdef sample(%s):\n", comments.at, parameters.at);
    return program;
}

static const char *plain_program(const char *sample) {
    return format("%s    return %s\n", begin_program(sample, false).at, sample);
}

static const char *mapped_program(const char *sample) {
    text program = begin_program(sample, true);
    append(&program, "    %s = %s\n", each_input(sample, "%s, "),
           each_input(sample, "stand_in(select(%s_rows, 0, 0)), "));
    append(&program, "    return vmap(%s, [%s], [%s])\n", sample, each_input(sample, "%s, "),
           each_input(sample, "%s_rows, "));
    return program.at;
}

static const char *looped_program(const char *sample) {
    int count = parse_text(plain_program(sample))->results.count;
    text program = begin_program(sample, true);
    for (int row = 0; row < 3; row++) {
        append(&program, "    %s = %s\n    ", each_input(sample, "%s, "),
               each_input(sample, format("select(%%s_rows, 0, %d), ", row)));
        for (int i = 0; i < count; i++)
            append(&program, "out%d_%d, ", i, row);
        append(&program, "= %s\n", sample);
    }
    append(&program, "    return ");
    for (int i = 0; i < count; i++)
        append(&program, "stack([out%d_0, out%d_1, out%d_2]), ", i, i, i);
    return program.at;
}

static void compare_with_loop(void *context) {
    const char *sample = context;
    expect_close(run_text(mapped_program(sample), (test_run){FG_EXECUTOR_JIT}),
                 run_text(looped_program(sample), (test_run){FG_EXECUTOR_INTERPRETER}));
}

TEST_LOOP(vmap_agrees_with_a_loop, LENGTH(samples)) {
    with_test_arena(compare_with_loop, (void *)samples[_i]);
}

static void check_both_orders(fg_function *function, fg_tensor *const *arguments, int count, void *context) {
    const char *sample = context;
    fg_gradcheck_options options = {sizeof options, .fast = true};
    ck_assert_msg(fg_gradcheck(function, arguments, count, &options) == FG_OK, "%s: %s", sample,
                  fg_last_error());
    ck_assert_msg(fg_gradgradcheck(function, arguments, count, &options) == FG_OK, "%s: %s", sample,
                  fg_last_error());
}

static void check_derivatives(void *context) {
    with_text_function(plain_program(context), (test_run){FG_EXECUTOR_INTERPRETER}, check_both_orders,
                       context);
}

TEST_LOOP(derivatives_match_finite_differences, LENGTH(samples)) {
    with_test_arena(check_derivatives, (void *)samples[_i]);
}
