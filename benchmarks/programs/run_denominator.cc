// Repeat Kaldi's denominator forward-backward on den.fst, and print its total log probability.
#include "chain/chain-denominator.h"

using namespace kaldi;

int main(int, char **argv) {
  int pdf_count = atoi(argv[1]);
  int sequence_count = atoi(argv[2]);
  int frame_count = atoi(argv[3]);
  int minibatch_count = atoi(argv[4]);
  chain::ChainTrainingOptions options;
  options.leaky_hmm_coefficient = atof(argv[5]);
  chain::DenominatorGraph graph(*fst::StdVectorFst::Read("den.fst"), pdf_count);

  CuMatrix<BaseFloat> outputs(sequence_count * frame_count, pdf_count);
  CuMatrix<BaseFloat> gradient(sequence_count * frame_count, pdf_count);
  for (int frame = 0; frame < frame_count; frame++)
    for (int sequence = 0; sequence < sequence_count; sequence++)
      for (int pdf = 0; pdf < pdf_count; pdf++)
        outputs(frame * sequence_count + sequence, pdf) =
            2 * sin(sequence + 3.0 * frame + pdf * pdf);

  double log_probability = 0;
  for (int minibatch = 0; minibatch < minibatch_count; minibatch++) {
    chain::DenominatorComputation computation(options, graph, sequence_count, outputs);
    log_probability = computation.Forward();
    computation.Backward(1, &gradient);
  }
  printf("%f", log_probability);
}
