# frozen_string_literal: true

# Makes Minitest, test-unit and RSpec write each test's outcome to $PROSECUTE_RESULTS, however they are started.
#
# Ruby loads this file as it starts, before Bundler has chosen the versions of gems. So the file requires nothing, and
# changes a runner only once the project has loaded it. Its types are in prosecute_probe.rbs.
module ProsecuteProbe
  # The outcomes of one process. Each is a line with these fields between tabs: the outcome, the test's file, its group,
  # its title, and the line of source that declares it. The lines `start` and `end` enclose a run.
  class Log
    def initialize(prefix)
      @file = File.new("#{prefix}.ruby.#{Process.pid}", 'ab')
      @file.sync = true
      @pid = Process.pid
      @directory = Dir.pwd
      @must_exit_zero = ENV.key?('PROSECUTE_EXIT_ZERO')
      @is_running = false
      @has_unloaded_file = false
      @sources = {}
    end

    def running?
      @is_running
    end

    def start
      @is_running = true
      @file.write("start\n")
    end

    def finish
      @is_running = false
      @file.write("end\n")
    end

    def add(outcome, group, title, path, source)
      file = path.empty? ? '' : File.expand_path(path, @directory)
      fields = [outcome, file, group, title, source].map { |field| field.b.tr("\t\r\n", ' ') }
      @file.write("#{fields.join("\t")}\n")
    end

    def add_unloaded(path)
      @has_unloaded_file = true
      add('unloaded', '', '', path, '')
    end

    # Returns one line of a file. A test may have replaced the file system, so any error gives an empty line.
    def source_line(path, number)
      lines = (@sources[path] ||= File.binread(File.expand_path(path, @directory)).split("\n"))
      lines[number - 1] || ''
    rescue StandardError
      ''
    end

    # Ends the process with a failure if a file did not load. Exiting with 0 instead lets the script that started the
    # runner go on after a failed test. A run that was cut off, and a forked child, keep their own exit code.
    def close
      return if @is_running || Process.pid != @pid

      finish
      exit(0) if @must_exit_zero
      exit(1) if @has_unloaded_file
    end
  end

  # Opens the log. The variable is unset, so a runner that a test starts in another process records nothing.
  def self.log
    prefix = ENV.delete('PROSECUTE_RESULTS')
    @log ||= prefix && Log.new(prefix)
  end

  # Returns the log, unless a test has started this run from within the run that is being recorded.
  def self.log_for_new_run
    log unless log&.running?
  end

  # Records that a test file raised the error as it was loaded. The error is raised again if it is not ours to handle.
  def self.report_unloaded(path, error)
    raise error if (error.is_a?(SystemExit) && error.success?) || !log_for_new_run

    warn(error.full_message)
    log&.add_unloaded(path)
  end

  def self.close
    @log&.close
  end

  # Keeps a test file that does not load from hiding the others. This extends the objects that require the test files.
  module TestFileLoader
    TEST_FILE = %r{(?:\A|/)(?:(?:test|spec|tc)_[^/]*|[^/]*_(?:test|spec))\.rb\z}.freeze

    private

    def require(path)
      return super if @prosecute_is_loading || !TEST_FILE.match?(path.to_s)

      begin
        @prosecute_is_loading = true
        super
      rescue ScriptError, StandardError, SystemExit => e
        ProsecuteProbe.report_unloaded(path.to_s, e)
        false
      ensure
        @prosecute_is_loading = false
      end
    end
  end

  # One of Minitest's reporters.
  class MinitestReporter
    def initialize(log)
      @log = log
    end

    def start
      @log.start
    end

    def prerecord(_group, _title); end

    def record(result)
      group, path, line = origin_of(result)
      @log.add(outcome_of(result), group.to_s, result.name.to_s, path.to_s, @log.source_line(path.to_s, line.to_i))
    end

    def report
      @log.finish
    end

    def passed?
      true
    end

    private

    # Before Minitest 5.11, the result is the test itself.
    def origin_of(result)
      return [result.klass, *result.source_location] if result.respond_to?(:klass)

      [result.class.name, *result.method(result.name).source_location]
    end

    def outcome_of(result)
      return 'skipped' if result.skipped?

      result.passed? ? 'passed' : 'failed'
    end
  end

  # Adds the reporter after the plugins have started, since some of them replace all reporters.
  module MinitestHook
    def init_plugins(options)
      log = ProsecuteProbe.log_for_new_run
      options.delete(:fail_fast) if log
      super
      reporter << MinitestReporter.new(log) if log
    end
  end

  # Listens to test-unit, which reports a test's faults before it reports the test's end.
  class TestUnitListener
    OUTCOMES = { 'Failure' => 'failed', 'Error' => 'failed', 'Omission' => 'skipped', 'Pending' => 'skipped' }.freeze

    def initialize(log)
      @log = log
      @outcomes = {}
    end

    def add_fault(fault)
      outcome = OUTCOMES[fault.label]
      @outcomes[fault.test_name] = outcome if outcome && @outcomes[fault.test_name] != 'failed'
    end

    def add_test(test)
      path, line = test.method(test.method_name).source_location
      outcome = @outcomes.delete(test.name) || 'passed'
      @log.add(outcome, test.class.name.to_s, test.local_name, path.to_s, @log.source_line(path.to_s, line.to_i))
    end

    # The faults that remain are those of a whole class, as from its `startup`.
    def finish
      @outcomes.each { |name, outcome| @log.add(outcome, '', name, '', '') }
      @log.finish
    end
  end

  # Adds the listener to the object through which test-unit's runners hear of each test.
  module TestUnitHook
    def run
      log = ProsecuteProbe.log_for_new_run
      return super unless log

      listener = TestUnitListener.new(log)
      add_listener('Test::Unit::TestResult::FAULT') { |fault| listener.add_fault(fault) }
      add_listener('Test::Unit::TestCase::FINISHED::OBJECT') { |test| listener.add_test(test) }
      log.start
      result = super
      listener.finish
      result
    end
  end

  # Listens to RSpec.
  class RSpecListener
    OUTCOMES = { passed: 'passed', failed: 'failed' }.freeze

    def initialize(log)
      @log = log
    end

    def example_finished(notification)
      metadata = notification.example.metadata
      # RSpec makes up a title for an example that has none, and that title depends on the outcome. It is left out.
      title = metadata[:description_args].first.to_s
      source = @log.source_line(metadata[:file_path], metadata[:line_number])
      outcome = OUTCOMES.fetch(metadata[:execution_result].status, 'skipped')
      group = metadata[:example_group][:full_description]
      @log.add(outcome, group, title, metadata[:rerun_file_path] || metadata[:file_path], source)
    end
  end

  # Adds the listener to RSpec's runner, and keeps that runner from stopping at the first failure.
  module RSpecRunnerHook
    def run_specs(_groups)
      log = ProsecuteProbe.log_for_new_run
      return super unless log

      @configuration.force(fail_fast: false)
      @configuration.reporter.register_listener(RSpecListener.new(log), :example_finished)
      log.start
      status = super
      log.add('failed', '', 'an error outside of the examples', '', '') if @world.non_example_failure
      log.finish
      status
    end
  end

  # Keeps a spec file that does not load from hiding the others. RSpec prints the error, and would then run nothing.
  module RSpecLoaderHook
    private

    def load_file_handling_errors(method, path)
      super
      world = ::RSpec.world
      log = ProsecuteProbe.log_for_new_run if method == :load && world.wants_to_quit
      return unless log

      log.add_unloaded(path)
      world.wants_to_quit = false
      world.non_example_failure = false
    end
  end

  # Hooks into a class or a module that is being defined, if it is a part of a runner.
  def self.hook_into(definition)
    # Some classes override `name`.
    case Module.instance_method(:name).bind(definition).call
    when 'Minitest' then definition.singleton_class.prepend(MinitestHook)
    when 'Rails::TestUnit::Runner' then definition.extend(TestFileLoader)
    when 'Test::Unit::UI::TestRunnerMediator' then definition.prepend(TestUnitHook)
    when 'RSpec::Core::Runner' then definition.prepend(RSpecRunnerHook)
    when 'RSpec::Core::Configuration' then definition.prepend(RSpecLoaderHook)
    end
  end
end

if ENV.key?('PROSECUTE_RESULTS')
  TracePoint.new(:class) { |event| ProsecuteProbe.hook_into(event.self) }.enable
  # Rake's test task requires the test files from a script of its own, and Minitest's task does so from `ruby -e`.
  is_loader = $PROGRAM_NAME == '-e' || $PROGRAM_NAME.end_with?('/rake_test_loader.rb')
  singleton_class.include(ProsecuteProbe::TestFileLoader) if is_loader
  # This handler is the first to be registered, so it runs after those in which the runners run their tests.
  at_exit { ProsecuteProbe.close }
end
