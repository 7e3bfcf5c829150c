/* Compiled once per instruction set and FL_BITS. FL_TABLE is the only symbol that it exports,
 * so the linker cannot hand one set's code to another. */
#if defined(__x86_64__) || !defined(FL_X86_ONLY)
#include "bundle.h"
#include "convert.h"
#include "gram.h"
#include "links.h"
#include "products.h"
#include "sparse.h"
#include "special.h"
#include "streams.h"

const fl_primitives FL_TABLE = {
    .item_size = sizeof(real),
    .type = FL_BITS == 64 ? FL_FLOAT64 : FL_FLOAT32,
    .convert = convert,
    .transpose = transpose,
    .dot = dot,
    .add_scaled = add_scaled,
    .dots = dots,
    .combine = combine,
    .stream_dots = stream_dots,
    .stream_combine = stream_combine,
    .gram = gram,
    .sparse_scores = sparse_scores,
    .sparse_sums = sparse_sums,
#if FL_BITS == 64
    .sparse_gram = sparse_gram,
#endif
    .bundle_product = bundle_product,
    .link = apply_link,
    .apply_score_hessian = apply_score_hessian,
    .cross_curvature = cross_curvature,
    .chain_term = chain_term,
    .map = map,
    .normalise_across = normalise_across,
    .normalise_along = normalise_along,
};
#endif
