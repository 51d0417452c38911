#include <limits>

#include "lib/cli/tool.h"
#include "lib/program/diff.h"

namespace preflight {
namespace {

int Main(int argc, char** argv) {
  DiffOptions options;
  bool all = false;
  return RunTool(
      argc, argv,
      {
          .name = "prog-diff",
          .usage = "A B\n"
                   "Says what differs between two programs, each a Job or a model file.\n"
                   "Each difference is a finding, and makes the exit code 1.",
          .examples = "prog-diff before.onnx after.onnx\n"
                      "prog-rename in.onnx --map=names.csv | prog-diff in.onnx - --ignore_names",
          .flags =
              {
                  SwitchFlag("ignore_names", "compare structure, types, facts and weights alone", options.ignore_names),
                  SwitchFlag("all", "list every difference, not only the first 50", all),
              },
          .input = Tool::Input::kTwoPrograms,
          .subject = Subject::kNothing,
          .run =
              [&](Run& run) {
                if (all) options.most_listed = std::numeric_limits<int64_t>::max();
                options.a_label = run.sides[0].name;
                options.b_label = run.sides[1].name;
                return DiffPrograms(run.sides[0].program, run.sides[1].program, options, run.findings);
              },
      });
}

}  // namespace
}  // namespace preflight

int main(int argc, char** argv) { return preflight::Main(argc, argv); }
