#include "absl/strings/str_split.h"
#include "lib/fsdp/check.h"
#include "lib/testing/testing.h"

namespace preflight::fsdp {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Events are parted by commas, and each is "KIND [SUBJECT] [@STREAM]".
Job JobOf(std::string_view events) {
  Job job;
  for (const std::string_view text : absl::StrSplit(events, ", ")) {
    const std::vector<std::string> words = absl::StrSplit(text, ' ');
    FsdpEvent::Kind kind = FsdpEvent::KIND_UNSPECIFIED;
    EXPECT_TRUE(FsdpEvent::Kind_Parse(words[0], &kind));
    FsdpEvent& event = *job.add_fsdp_events();
    event.set_kind(kind);
    if (words.back().starts_with('@')) event.set_stream(words.back().substr(1));
    if (words.size() == 1) continue;
    if (kind <= FsdpEvent::UPDATE) event.set_parameter(words[1]);
    if (kind > FsdpEvent::UPDATE)
      (kind <= FsdpEvent::RECORD_STREAM ? *event.mutable_buffer() : *event.mutable_marker()) = words[1];
  }
  return job;
}

std::vector<std::string> CodesOf(std::string_view events) {
  Job job = JobOf(events);
  Findings findings;
  EXPECT_EQ(MessageOf(CheckJob(nullptr, job, findings)), "");
  std::vector<std::string> codes;
  for (const Finding& finding : findings.all()) codes.push_back(finding.code());
  return codes;
}

TEST(LifecycleTest, EachIllegalMoveHasItsCode) {
  EXPECT_THAT(CodesOf("INIT w, ALL_GATHER w, USE w, GRADIENT w, FREE w, REDUCE w, END_BACKWARD, UPDATE w"), IsEmpty());
  EXPECT_THAT(CodesOf("FREE w"), ElementsAre("free-before-init"));
  EXPECT_THAT(CodesOf("ALL_GATHER w"), ElementsAre("use-before-init"));
  EXPECT_THAT(CodesOf("INIT w, FREE w"), ElementsAre("free-before-allocate"));
  EXPECT_THAT(CodesOf("INIT w, USE w"), ElementsAre("use-while-sharded"));
  EXPECT_THAT(CodesOf("INIT w, ALL_GATHER w, FREE w, FREE w"), ElementsAre("double-free"));
  EXPECT_THAT(CodesOf("INIT w, ALL_GATHER w, FREE w, USE w"), ElementsAre("use-after-free"));
  EXPECT_THAT(CodesOf("INIT w, ALL_GATHER w, UPDATE w, USE w"), ElementsAre("stale-parameter"));
  EXPECT_THAT(CodesOf("INIT w, ALL_GATHER w, END_BACKWARD"), ElementsAre("left-unsharded"));
  EXPECT_THAT(CodesOf("INIT w, GRADIENT w, UPDATE w"), ElementsAre("gradient-not-reduced"));
}

TEST(LifecycleTest, AWaitOrdersOnlyWhatCameBeforeItsMarker) {
  EXPECT_THAT(CodesOf("INIT w, ALL_GATHER w @g, RECORD m @g, WAIT m, USE w"), IsEmpty());
  EXPECT_THAT(CodesOf("INIT w, RECORD m @g, ALL_GATHER w @g, WAIT m, USE w"), ElementsAre("use-before-gather"));
  EXPECT_THAT(CodesOf("WRITE b @s, RECORD m @s, WAIT m @t, RECORD n @t, WAIT n, READ b"), IsEmpty());
  EXPECT_THAT(CodesOf("WRITE b @s, SYNCHRONIZE, READ b, SYNCHRONIZE, WRITE b @t"), IsEmpty());
  EXPECT_THAT(CodesOf("READ b @s, READ b, WRITE b"), ElementsAre("stream-race"));
  EXPECT_THAT(CodesOf("INIT w, GRADIENT w, REDUCE w @r"), ElementsAre("stream-race"));
  EXPECT_THAT(CodesOf("INIT w, REDUCE w @r, UPDATE w"), ElementsAre("stream-race"));
}

TEST(LifecycleTest, MemoryIsReusedOnlyAfterAWaitOrARecordedStream) {
  const std::string used = "ALLOCATE b, RECORD m, WAIT m @r, READ b @r, ";
  EXPECT_THAT(CodesOf(used + "RELEASE b, ALLOCATE c"), ElementsAre("reuse-race"));
  EXPECT_THAT(CodesOf(used + "RELEASE b, ALLOCATE c @r"), IsEmpty());
  EXPECT_THAT(CodesOf(used + "RECORD_STREAM b @r, RELEASE b, ALLOCATE c"), IsEmpty());
  EXPECT_THAT(CodesOf(used + "RELEASE b, RECORD n @r, WAIT n, ALLOCATE c"), IsEmpty());
}

TEST(LifecycleTest, AFindingNamesTheParameterBothEventsAndTheLine) {
  Job job = ParseJob(R"(
    fsdp_events { kind: INIT parameter: "a.w" unit: "a" } fsdp_events { kind: ALL_GATHER parameter: "a.w" }
    fsdp_events { kind: FREE parameter: "a.w" source: "train.py:3" } fsdp_events { kind: FREE parameter: "a.w" guarded: true }
    fsdp_events { kind: USE parameter: "a.w" call: "mm" source: "train.py:4" })");
  Findings findings;
  ASSERT_OK(CheckJob(nullptr, job, findings));
  EXPECT_THAT(LinesOf(findings),
              ElementsAre("use-after-free: parameter \"a.w\" of unit \"a\" is used while it is sharded: event 4 "
                          "(use by mm at train.py:4), after event 2 (free at train.py:3)"));
}

TEST(LifecycleTest, AnEventWithoutItsSubjectIsBadInput) {
  Job job = JobOf("INIT w, WAIT");
  Findings findings;
  EXPECT_THAT(CheckJob(nullptr, job, findings), FailsWith("fsdp_events[1]: an event of the kind WAIT needs a marker"));
}

}  // namespace
}  // namespace preflight::fsdp
