// Each is defined in the file of its name.
#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

extern const Family kElementwiseFamily;
extern const Family kTensorsFamily;
extern const Family kIndexingFamily;
extern const Family kReductionsFamily;
extern const Family kControlFamily;
extern const Family kSequencesFamily;
extern const Family kRandomFamily;
extern const Family kProductsFamily;
extern const Family kWindowsFamily;
extern const Family kNormalizationFamily;
extern const Family kResizeFamily;
extern const Family kSamplingFamily;
extern const Family kDetectionFamily;
extern const Family kSignalFamily;
extern const Family kRecurrentFamily;
extern const Family kAttentionFamily;
extern const Family kLossesFamily;
extern const Family kQuantizationFamily;
extern const Family kMicrosoftFamily;

}  // namespace spool::onnx
