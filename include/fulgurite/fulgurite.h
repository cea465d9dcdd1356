/* Fulgurite's whole public API. docs/c-api.md is the guide to it. */
#ifndef FULGURITE_H
#define FULGURITE_H

#include "fulgurite/base.h"
#include "fulgurite/distributed.h"
#include "fulgurite/extern.h"
#include "fulgurite/function.h"
#include "fulgurite/inspect.h"
#include "fulgurite/library.h"
#include "fulgurite/nn.h"
#include "fulgurite/onnx.h"
#include "fulgurite/ops.h"
#include "fulgurite/quantized.h"
#include "fulgurite/safetensors.h"
#include "fulgurite/tensor.h"
#include "fulgurite/trace.h"
#include "fulgurite/transforms.h"

#endif
