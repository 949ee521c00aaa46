/* PyTorch multiplies matrices with MKL, which asks these two functions whether it may use its AVX-512 kernels.
   Its own answer is no on every CPU of AMD's. Preloaded, this file answers in their place. */

int mkl_serv_intel_cpu(void) { return 1; }
int mkl_serv_intel_cpu_true(void) { return 1; }
