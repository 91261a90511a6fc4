// The converters of ONNX Runtime's own operators that are too long for their table.
#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx::microsoft {

// In microsoft_attention.cpp.
Replacement convert_attention(Call& c);
Replacement convert_quantized_attention(Call& c);
Replacement convert_multi_head_attention(Call& c);
Replacement convert_group_query_attention(Call& c);
Replacement convert_rotary_embedding(Call& c);

// In microsoft_blocks.cpp.
Replacement convert_matmul_n_bits(Call& c);
Replacement convert_matmul_bnb4(Call& c);
Replacement convert_gather_block_quantized(Call& c);

// In microsoft_integers.cpp.
Replacement convert_dynamic_quantize_matmul(Call& c);
Replacement convert_matmul_integer_to_float(Call& c);
Replacement convert_dynamic_quantize_lstm(Call& c);
Replacement convert_quantized_gemm(Call& c);
Replacement convert_quantized_concat(Call& c);
Replacement convert_quantized_average_pool(Call& c);
Replacement convert_quantized_global_average_pool(Call& c);
Replacement convert_quantized_softmax(Call& c);

}  // namespace spool::onnx::microsoft
