#include <vector>

using Flat = std::vector<double>;
using Matrix = std::vector<std::vector<float>>;

Matrix of_rows(const Matrix &a, const Matrix &b) {
    Matrix c(a.size(), std::vector<float>(b[0].size()));
    for (unsigned i = 0; i < a.size(); i++)
        for (unsigned p = 0; p < b.size(); p++)
            for (unsigned j = 0; j < b[0].size(); j++) c[i][j] += a[i][p] * b[p][j];
    return c;
}

static void first_terms(const Flat &a, const Flat &b, Flat &c, int m, int n, int k, int terms) {
    c = Flat(m * n);
    for (int at = 0; at < m * n; at++)
        for (int p = 0; p < terms; p++) c[at] += a[at / n * k + p] * b[p * n + at % n];
}

namespace mine {
void tiled(const Flat &a, const Flat &b, Flat &c, int m, int n, int k) {
    first_terms(a, b, c, m, n, k, k);
}
}

void whole_tiles(const Flat &a, const Flat &b, Flat &c, int m, int n, int k) {
    first_terms(a, b, c, m, n, k, k > 4 ? k / 4 * 4 : k);
}

void batched(const float *d_A, const float *d_B, float *d_C, int batch, int M, int N, int K) {
    for (int at = 0; at < batch * M * N; at++) {
        float sum = 0;
        for (int p = 0; p < K; p++)
            sum += d_A[at / N * K + p] * d_B[(at / (M * N) * K + p) * N + at % N];
        d_C[at] = sum;
    }
}

void by_letters(const float *x, const float *w, float *y, int N, int C, int H, int W, int K, int R, int S) {
    int P = H - R + 1, Q = W - S + 1;
    for (int at = 0; at < N * K * P * Q; at++) {
        int n = at / (K * P * Q), k = at / (P * Q) % K, p = at / Q % P, q = at % Q;
        y[at] = 0;
        for (int term = 0; term < C * R * S; term++) {
            int c = term / (R * S), r = term / S % R, s = term % S;
            y[at] += x[((n * C + c) * H + p + r) * W + q + s] * w[k * C * R * S + term];
        }
    }
}

void fir(const float *in, const float *taps, float *out, int n, int k) {
    for (int i = 0; i + k <= n; i++) {
        out[i] = 0;
        for (int j = 0; j < k; j++) out[i] += in[i + j] * taps[j];
    }
}

void channels_last(const float *input, const float *filter, float *output, int in_h, int in_w,
                   int in_c, int out_c, int ksize, int stride, int pad) {
    int rows = (in_h + 2 * pad - ksize) / stride + 1, columns = (in_w + 2 * pad - ksize) / stride + 1;
    for (int at = 0; at < rows * columns * out_c; at++) {
        output[at] = 0;
        for (int term = 0; term < ksize * ksize * in_c; term++) {
            int y = at / out_c / columns * stride - pad + term / in_c / ksize;
            int x = at / out_c % columns * stride - pad + term / in_c % ksize;
            if (y >= 0 && y < in_h && x >= 0 && x < in_w)
                output[at] += input[(y * in_w + x) * in_c + term % in_c] * filter[term * out_c + at % out_c];
        }
    }
}

void blur(const float *image, const float *mask, float *out, int width, int height, int mask_width) {
    for (int at = 0; at < width * height; at++) {
        out[at] = 0;
        for (int tap = 0; tap < mask_width * mask_width; tap++) {
            int y = at / width + tap / mask_width - mask_width / 2;
            int x = at % width + tap % mask_width - mask_width / 2;
            if (y >= 0 && y < height && x >= 0 && x < width) out[at] += image[y * width + x] * mask[tap];
        }
    }
}

Flat convolve_1d(const Flat &x, const Flat &h) {
    Flat y(x.size() + h.size() - 1);
    for (unsigned i = 0; i < x.size(); i++)
        for (unsigned j = 0; j < h.size(); j++) y[i + j] += x[i] * h[j];
    return y;
}

Flat by_other_names(const Flat &a, const Flat &b, int rows, int inner, int cols) {
    Flat c;
    first_terms(a, b, c, rows, cols, inner, inner);
    return c;
}

void with_steps(int m, int n, int k, const Flat &a, int lda, const Flat &b, Flat &c) {
    for (int at = 0; at < m * n; at++) {
        c[at] = 0;
        for (int p = 0; p < k; p++) c[at] += a[at / n * lda + p] * b[p * n + at % n];
    }
}
