// The exceptions that reach Python, and a short way to throw one.
#pragma once

#include <sstream>
#include <stdexcept>

namespace kernelyard {

// Reaches Python as TypeError; std::invalid_argument reaches it as ValueError.
struct DtypeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws an Error whose message is the parts, one after another.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace kernelyard
