// Spends its time on one line of Mill.Grind, or with "dynamic" in a dynamic method named Sieve. It builds for .NET 6 too.
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

Func<long, long> work = args.Length > 0 ? Mill.MakeSieve() : Mill.Grind;
work(1);
Console.WriteLine("ready");
for (int round = 1; ; round++)
{
    work(5_000_000);
    if (round % 20 == 0) GC.Collect(0);
}

static class Mill
{
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    public static long Grind(long rounds)
    {
        long flour = 0;
        for (long i = 0; i < rounds / 20; i++) flour = flour * 31 + i;
        for (long i = 0; i < rounds; i++) flour = flour * 37 + i; // hot
        return flour;
    }

    public static Func<long, long> MakeSieve()
    {
        var method = new DynamicMethod("Sieve", typeof(long), new[] { typeof(long) });
        var il = method.GetILGenerator();
        Label again = il.DefineLabel();
        il.MarkLabel(again);
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Ldc_I8, 1L);
        il.Emit(OpCodes.Sub);
        il.Emit(OpCodes.Dup);
        il.Emit(OpCodes.Starg_S, (byte)0);
        il.Emit(OpCodes.Brtrue, again);
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<long, long>>();
    }
}
