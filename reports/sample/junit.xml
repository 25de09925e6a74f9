<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="difftest" tests="24" failures="0" errors="0" time="20.858">
  <testsuite name="difftest" tests="24" failures="0" errors="0" time="20.858" skipped="4">
    <properties>
      <property name="seed" value="2" />
      <property name="difftest" value="0.1.0" />
      <property name="python" value="3.11.7" />
      <property name="platform" value="Linux x86_64" />
      <property name="numpy" value="2.4.6" />
      <property name="hypothesis" value="6.177.3" />
      <property name="reference" value="0.1.0" />
      <property name="litert" value="2.4.1" />
      <property name="litert-builtin" value="2.4.1" />
      <property name="litert-ref" value="2.4.1" />
    </properties>
    <testcase classname="models/float_cnn.tflite" name="reference" time="2.620">
      <system-out>identical
reference:no-copy against reference:copy: identical
reference:inline against reference:copy: identical
reference:trailing against reference:copy: identical
reference:merged against reference:copy: identical
reference:split against reference:copy: identical
reference:least-aligned against reference:copy: identical
reference:scrubbed against reference:copy: identical
reference:as-inputs against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/float_cnn.tflite" name="litert" time="2.620">
      <system-out>rounding
litert:no-copy against litert:copy: identical
litert:no-reuse against litert:copy: identical
litert:inline against litert:copy: identical
litert:trailing against litert:copy: identical
litert:merged against litert:copy: identical
litert:split against litert:copy: identical
litert:least-aligned against litert:copy: identical
litert:cache-cold against litert:copy: identical
litert:cache-warm against litert:cache-cold: identical
litert:as-inputs against litert:copy: rounding
litert:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/float_cnn.tflite" name="litert-builtin" time="2.620">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical
litert-builtin:no-reuse against litert-builtin:copy: identical
litert-builtin:inline against litert-builtin:copy: identical
litert-builtin:trailing against litert-builtin:copy: identical
litert-builtin:merged against litert-builtin:copy: identical
litert-builtin:split against litert-builtin:copy: identical
litert-builtin:least-aligned against litert-builtin:copy: identical
litert-builtin:as-inputs against litert-builtin:copy: identical
litert-builtin:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/float_cnn.tflite" name="litert-ref" time="2.620">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical
litert-ref:no-reuse against litert-ref:copy: identical
litert-ref:inline against litert-ref:copy: identical
litert-ref:trailing against litert-ref:copy: identical
litert-ref:merged against litert-ref:copy: identical
litert-ref:split against litert-ref:copy: identical
litert-ref:least-aligned against litert-ref:copy: identical
litert-ref:as-inputs against litert-ref:copy: identical
litert-ref:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="reference" time="0.494">
      <system-out>identical
reference:no-copy against reference:copy: identical
reference:inline against reference:copy: identical
reference:trailing against reference:copy: identical
reference:merged against reference:copy: identical
reference:split against reference:copy: identical
reference:least-aligned against reference:copy: identical
reference:scrubbed against reference:copy: identical
reference:as-inputs against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="litert" time="0.494">
      <system-out>rounding
litert:no-copy against litert:copy: identical
litert:no-reuse against litert:copy: identical
litert:inline against litert:copy: identical
litert:trailing against litert:copy: identical
litert:merged against litert:copy: identical
litert:split against litert:copy: identical
litert:least-aligned against litert:copy: identical
litert:cache-cold against litert:copy: identical
litert:cache-warm against litert:cache-cold: identical
litert:as-inputs against litert:copy: rounding
litert:copy against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="litert-builtin" time="0.494">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical
litert-builtin:no-reuse against litert-builtin:copy: identical
litert-builtin:inline against litert-builtin:copy: identical
litert-builtin:trailing against litert-builtin:copy: identical
litert-builtin:merged against litert-builtin:copy: identical
litert-builtin:split against litert-builtin:copy: identical
litert-builtin:least-aligned against litert-builtin:copy: identical
litert-builtin:as-inputs against litert-builtin:copy: identical
litert-builtin:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/int8_cnn.tflite" name="litert-ref" time="0.494">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical
litert-ref:no-reuse against litert-ref:copy: identical
litert-ref:inline against litert-ref:copy: identical
litert-ref:trailing against litert-ref:copy: identical
litert-ref:merged against litert-ref:copy: identical
litert-ref:split against litert-ref:copy: identical
litert-ref:least-aligned against litert-ref:copy: identical
litert-ref:as-inputs against litert-ref:copy: identical
litert-ref:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="reference" time="0.492">
      <system-out>identical
reference:no-copy against reference:copy: identical
reference:inline against reference:copy: identical
reference:trailing against reference:copy: identical
reference:merged against reference:copy: identical
reference:split against reference:copy: identical
reference:least-aligned against reference:copy: identical
reference:scrubbed against reference:copy: identical
reference:as-inputs against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="litert" time="0.492">
      <system-out>rounding
litert:no-copy against litert:copy: identical
litert:no-reuse against litert:copy: identical
litert:inline against litert:copy: identical
litert:trailing against litert:copy: identical
litert:merged against litert:copy: identical
litert:split against litert:copy: identical
litert:least-aligned against litert:copy: identical
litert:cache-cold against litert:copy: identical
litert:cache-warm against litert:cache-cold: identical
litert:as-inputs against litert:copy: identical
litert:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="litert-builtin" time="0.492">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical
litert-builtin:no-reuse against litert-builtin:copy: identical
litert-builtin:inline against litert-builtin:copy: identical
litert-builtin:trailing against litert-builtin:copy: identical
litert-builtin:merged against litert-builtin:copy: identical
litert-builtin:split against litert-builtin:copy: identical
litert-builtin:least-aligned against litert-builtin:copy: identical
litert-builtin:as-inputs against litert-builtin:copy: identical
litert-builtin:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/loop.tflite" name="litert-ref" time="0.492">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical
litert-ref:no-reuse against litert-ref:copy: identical
litert-ref:inline against litert-ref:copy: identical
litert-ref:trailing against litert-ref:copy: identical
litert-ref:merged against litert-ref:copy: identical
litert-ref:split against litert-ref:copy: identical
litert-ref:least-aligned against litert-ref:copy: identical
litert-ref:as-inputs against litert-ref:copy: identical
litert-ref:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="reference" time="0.537">
      <system-out>identical
reference:no-copy against reference:copy: identical
reference:inline against reference:copy: identical
reference:trailing against reference:copy: identical
reference:merged against reference:copy: identical
reference:split against reference:copy: identical
reference:least-aligned against reference:copy: identical
reference:scrubbed against reference:copy: identical
reference:as-inputs against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="litert" time="0.537">
      <system-out>rounding
litert:no-copy against litert:copy: identical
litert:no-reuse against litert:copy: identical
litert:inline against litert:copy: identical
litert:trailing against litert:copy: identical
litert:merged against litert:copy: identical
litert:split against litert:copy: identical
litert:least-aligned against litert:copy: identical
litert:cache-cold against litert:copy: identical
litert:cache-warm against litert:cache-cold: identical
litert:as-inputs against litert:copy: rounding
litert:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="litert-builtin" time="0.537">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical
litert-builtin:no-reuse against litert-builtin:copy: identical
litert-builtin:inline against litert-builtin:copy: identical
litert-builtin:trailing against litert-builtin:copy: identical
litert-builtin:merged against litert-builtin:copy: identical
litert-builtin:split against litert-builtin:copy: identical
litert-builtin:least-aligned against litert-builtin:copy: identical
litert-builtin:as-inputs against litert-builtin:copy: identical
litert-builtin:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/mlp.circle" name="litert-ref" time="0.537">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical
litert-ref:no-reuse against litert-ref:copy: identical
litert-ref:inline against litert-ref:copy: identical
litert-ref:trailing against litert-ref:copy: identical
litert-ref:merged against litert-ref:copy: identical
litert-ref:split against litert-ref:copy: identical
litert-ref:least-aligned against litert-ref:copy: identical
litert-ref:as-inputs against litert-ref:copy: identical
litert-ref:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/running_mlp.pte" name="reference" time="0.785">
      <system-out>identical
reference:no-copy against reference:copy: identical
reference:planned against reference:copy: identical
reference:constant-buffer against reference:copy: identical
reference:segment against reference:copy: identical
reference:ptd against reference:copy: identical
reference:no-reuse against reference:copy: identical
reference:merged against reference:copy: identical
reference:split against reference:copy: identical
reference:scrubbed against reference:copy: identical
reference:as-inputs against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/running_mlp.pte" name="litert" time="0.785">
      <skipped type="unsupported" message="unsupported: litert:no-copy: it does not take pte models">litert:no-copy against litert:copy: unsupported: litert:no-copy: it does not take pte models
litert:no-reuse against litert:copy: unsupported: litert:no-reuse: it does not take pte models
litert:merged against litert:copy: unsupported: litert:merged: it does not take pte models
litert:split against litert:copy: unsupported: litert:split: it does not take pte models
litert:cache-cold against litert:copy: unsupported: litert:cache-cold: it does not take pte models
litert:cache-warm against litert:copy: unsupported: litert:cache-warm: it does not take pte models
litert:as-inputs against litert:copy: unsupported: litert:as-inputs: it does not take pte models
litert:copy against reference:copy: unsupported: litert:copy: it does not take pte models</skipped>
    </testcase>
    <testcase classname="models/running_mlp.pte" name="litert-builtin" time="0.785">
      <skipped type="unsupported" message="unsupported: litert-builtin:no-copy: it does not take pte models">litert-builtin:no-copy against litert-builtin:copy: unsupported: litert-builtin:no-copy: it does not take pte models
litert-builtin:no-reuse against litert-builtin:copy: unsupported: litert-builtin:no-reuse: it does not take pte models
litert-builtin:merged against litert-builtin:copy: unsupported: litert-builtin:merged: it does not take pte models
litert-builtin:split against litert-builtin:copy: unsupported: litert-builtin:split: it does not take pte models
litert-builtin:as-inputs against litert-builtin:copy: unsupported: litert-builtin:as-inputs: it does not take pte models
litert-builtin:copy against reference:copy: unsupported: litert-builtin:copy: it does not take pte models</skipped>
    </testcase>
    <testcase classname="models/running_mlp.pte" name="litert-ref" time="0.785">
      <skipped type="unsupported" message="unsupported: litert-ref:no-copy: it does not take pte models">litert-ref:no-copy against litert-ref:copy: unsupported: litert-ref:no-copy: it does not take pte models
litert-ref:no-reuse against litert-ref:copy: unsupported: litert-ref:no-reuse: it does not take pte models
litert-ref:merged against litert-ref:copy: unsupported: litert-ref:merged: it does not take pte models
litert-ref:split against litert-ref:copy: unsupported: litert-ref:split: it does not take pte models
litert-ref:as-inputs against litert-ref:copy: unsupported: litert-ref:as-inputs: it does not take pte models
litert-ref:copy against reference:copy: unsupported: litert-ref:copy: it does not take pte models</skipped>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="reference" time="0.286">
      <system-out>identical
reference:no-copy against reference:copy: identical
reference:inline against reference:copy: identical
reference:trailing against reference:copy: identical
reference:merged against reference:copy: identical
reference:split against reference:copy: identical
reference:least-aligned against reference:copy: identical
reference:scrubbed against reference:copy: identical
reference:as-inputs against reference:copy: identical</system-out>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="litert" time="0.286">
      <skipped type="known" message="known: litert:copy is wrong at operator 2, COS (float32[32]) (XNNPACK's COS is wrong for large arguments: it gives -4902 for 1e10)">litert:copy is wrong at operator 2, COS (float32[32])
  input 6.0000002e+10   exact -0.973161587   got -11258.5596   allowed 2   (element [31]; 1 of 32 are wrong)
  also on litert:no-copy, litert:no-reuse, litert:inline, litert:trailing, litert:merged, litert:split, litert:least-aligned, litert:cache-cold, litert:as-inputs
output 0 "t4" (float32[32]): 4 of 128 bytes differ, first at byte 124 = element [31]
  reference     1e 21 79 bf   -0.9731616
  litert:copy   3d ea 2f c6   -11258.56
  largest difference: 11257.6 absolute, 112642335 ULP
fingerprint: 1a87067777d4 (known: XNNPACK's COS is wrong for large arguments: it gives -4902 for 1e10)
reproduce: difftest replay reports/sample/xnnpack_cos-cos-1a8706f865
litert:no-copy against litert:copy: identical
litert:no-reuse against litert:copy: identical
litert:inline against litert:copy: identical
litert:trailing against litert:copy: identical
litert:merged against litert:copy: identical
litert:split against litert:copy: identical
litert:least-aligned against litert:copy: identical
litert:cache-cold against litert:copy: identical
litert:cache-warm against litert:cache-cold: identical
litert:as-inputs against litert:copy: identical
litert:copy against reference:copy: mismatch</skipped>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="litert-builtin" time="0.286">
      <system-out>rounding
litert-builtin:no-copy against litert-builtin:copy: identical
litert-builtin:no-reuse against litert-builtin:copy: identical
litert-builtin:inline against litert-builtin:copy: identical
litert-builtin:trailing against litert-builtin:copy: identical
litert-builtin:merged against litert-builtin:copy: identical
litert-builtin:split against litert-builtin:copy: identical
litert-builtin:least-aligned against litert-builtin:copy: identical
litert-builtin:as-inputs against litert-builtin:copy: identical
litert-builtin:copy against reference:copy: rounding</system-out>
    </testcase>
    <testcase classname="models/defects/xnnpack_cos.tflite" name="litert-ref" time="0.286">
      <system-out>rounding
litert-ref:no-copy against litert-ref:copy: identical
litert-ref:no-reuse against litert-ref:copy: identical
litert-ref:inline against litert-ref:copy: identical
litert-ref:trailing against litert-ref:copy: identical
litert-ref:merged against litert-ref:copy: identical
litert-ref:split against litert-ref:copy: identical
litert-ref:least-aligned against litert-ref:copy: identical
litert-ref:as-inputs against litert-ref:copy: identical
litert-ref:copy against reference:copy: rounding</system-out>
    </testcase>
  </testsuite>
</testsuites>
