// Spends its time in many inlined templates.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

int main() {
  std::map<std::string, std::vector<int>> groups;
  for (int number = 0; number < 300000; number++) groups[std::to_string(number % 9973)].push_back(-number);
  for (auto &group : groups) std::stable_sort(group.second.begin(), group.second.end());
  return groups.size() != 9973;
}
