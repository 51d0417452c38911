#include <filesystem>

#include "lib/testing/testing.h"
#include "tools/fuzz/targets.h"

namespace preflight::fuzz {
namespace {

// Each file is named after its target, and is an input that crashed it, or that is built to.
TEST(FuzzFindingsTest, NoneCrashesAndEachGetsTheSameAnswerTwice) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator("tools/fuzz/findings")) {
    const std::string name = file.path().filename();
    const Target target = FindTarget(name.substr(0, name.find('-')));
    ASSERT_NE(target, nullptr) << name;
    const std::string bytes = ReadFile(file.path());
    EXPECT_EQ(target(bytes), target(bytes)) << name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace preflight::fuzz
