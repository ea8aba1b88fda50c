/* Adam, with gradient clipping, weight decay and a running average of the weights. training/optim/ is the reference. */
#include "kernel.h"

/* A contiguous range of one weight's elements. `average` may be null. */
typedef struct { float *weight, *grad, *first, *second, *average; i64 count, decays; } Run;

/* Computes each run's sum of squared gradients. */
KERNEL(squares, Squares, const Run *runs; i64 count, elements; double *sums;)

static void squares_run(const void *arguments, i64 item, float *scratch) {
    const Squares *p = arguments;
    p->sums[item] = dot(p->runs[item].grad, p->runs[item].grad, p->runs[item].count);
}

static int squares(i64 threads, const Squares *p) {
    return share_out(threads, squares_run, p, p->count, 0, p->elements);
}

/* Takes an Adam step. Gradients are multiplied by `factor`, and then clipped to plus or minus `bound`.
   A weight that decays is multiplied by `kept`, and `decay` times the weight is added to its gradient.
   The gradients are reset to zero. */
KERNEL(adam, Adam,
    const Run *runs; i64 count, elements; double factor, bound, kept, decay, rate, beta1, beta2, epsilon, share;)

static void adam_run(const void *arguments, i64 item, float *scratch) {
    const Adam *p = arguments;
    Run run = p->runs[item];
    float factor = p->factor, bound = p->bound, kept = run.decays ? p->kept : 1, decay = run.decays ? p->decay : 0;
    float rate = p->rate, epsilon = p->epsilon, share = p->share;
    float beta2 = p->beta2, rest1 = 1 - p->beta1, rest2 = 1 - p->beta2;
    EACH(j, run.count) {
        float weight = run.weight[j] * kept, grad = run.grad[j] * factor;
        run.grad[j] = 0;
        grad = grad < -bound ? -bound : grad;
        grad = (grad > bound ? bound : grad) + decay * weight;
        float first = run.first[j] += rest1 * (grad - run.first[j]);
        float second = run.second[j] = beta2 * run.second[j] + rest2 * grad * grad;
        run.weight[j] = weight - rate * first / (sqrtf(second) + epsilon);
    }
    if (run.average) EACH(j, run.count) run.average[j] += share * (run.weight[j] - run.average[j]);
}

static int adam(i64 threads, const Adam *p) { return share_out(threads, adam_run, p, p->count, 0, p->elements * 2); }
